//! The agent against Debian's Keystone, Swift and Cinder.

mod slow;
