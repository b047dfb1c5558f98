"""What `difftest trace` recorded of a script, and whether those calls port."""
