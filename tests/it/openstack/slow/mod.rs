//! Only `make test-full` installs these servers.

mod logins;
mod project;
mod swift;
mod volumes;
