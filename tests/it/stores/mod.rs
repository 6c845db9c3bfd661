//! What must hold on every object store.
