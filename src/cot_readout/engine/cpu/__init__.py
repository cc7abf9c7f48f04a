"""Engine code that is specific to CPUs."""
