//! The `channels` program, and the agent's use of its engine, against a real API server.

mod background;
mod content;
mod fixture;

mod agent;
mod appliers;
mod dependencies;
mod drift;
mod entries;
mod explaining;
mod failures;
mod handover;
mod history;
mod idle;
mod install;
mod limits;
mod migration;
mod near_misses;
mod obstacles;
mod pruning;
mod real_channels;
mod real_releases;
mod rollouts;
mod sources;
mod webhooks;
mod yaml;
