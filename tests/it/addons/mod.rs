//! The `channels` program, and the agent's use of its engine, against a real API server.

mod fixture;

mod install;
mod real_channels;
