"""What a report says, as blocks that know nothing of how they are shown. `contents` puts them in order."""
