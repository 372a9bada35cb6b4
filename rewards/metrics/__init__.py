"""The built-in metrics. Each is a function of its options, and none imports torch until it scores."""
