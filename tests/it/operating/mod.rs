//! What an operator sees of the agent, and the ways in which one starts it.

mod command_lines;
pub mod dashboard;
mod doctor;
mod iam;
mod neighbours;
mod one_view;
mod priorities;
mod remedies;
mod roles;
mod status;
mod support_bundle;
