"""Where torch is met: the only code that patches."""
