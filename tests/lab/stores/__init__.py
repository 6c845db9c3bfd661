"""What stands before the servers of object stores."""
