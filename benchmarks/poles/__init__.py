"""CartPole as a user's class, in modules that differ in the global generators that they can reach."""
