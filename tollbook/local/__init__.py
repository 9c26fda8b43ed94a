"""What runs on one machine: the private database, the file broker and the processes behind `up`."""
