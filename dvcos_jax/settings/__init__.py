"""Every setting, declared once. It imports nothing heavy, so that `--help` answers at once."""
