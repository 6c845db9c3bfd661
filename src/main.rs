mod addons;
mod host;
mod kubernetes;
mod model;
mod reconcile;
fn main() {}
