"""One Gymnasium environment: making it from settings, seeding it, and flattening what it observes."""
