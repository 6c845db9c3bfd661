"""The simulated clouds other than AWS, and what they share with it. See docs/testing.md."""
