"""What operators do: the one implementation under the command line and the console."""
