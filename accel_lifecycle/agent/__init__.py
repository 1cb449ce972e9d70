"""What runs in cyborg-agent."""
