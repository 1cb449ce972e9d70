"""What lies below the services: processes, a broker, databases and Keystone.

Nova's side and Cyborg's side both run on this, so it imports neither.
"""
