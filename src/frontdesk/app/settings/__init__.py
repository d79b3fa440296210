"""Reading, watching and changing the settings file."""
