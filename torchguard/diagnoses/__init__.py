"""Rules that turn facts and error text into findings."""
