//! Installs kops addon channels.
