//! Clusters of several members. One cluster often serves several checks in a row, each a function
//! named for its behaviour.

mod commands;
mod faults;
mod founding;
mod replacing;
mod resizing;
mod restarting;
mod retiring;
