"""What refits or inspects a finished fit: tests, profiles, residuals, checks."""
