"""From the user's program to ATen graphs."""
