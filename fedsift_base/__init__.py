"""What every other package stands on: errors, atomic files, options, registries and events."""
