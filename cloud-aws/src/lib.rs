//! Clients for EC2, its metadata service and Route 53.
