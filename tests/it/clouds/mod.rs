//! What must hold on every cloud.
