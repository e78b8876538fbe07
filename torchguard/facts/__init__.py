"""Read-only knowledge of the machine, the install and files."""
