"""What the system tests are built from. Start with rig.py."""
