//! Where the CA comes from, whom it lets in, and the life of the certificates that it signs.

mod authority;
mod renewal;
mod sources;
