"""What opens in front of the screens."""
