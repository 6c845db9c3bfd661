//! What an operator sees of the agent, and the ways in which one starts it.

mod command_lines;
mod doctor;
mod iam;
mod neighbours;
mod remedies;
mod roles;
mod status;
