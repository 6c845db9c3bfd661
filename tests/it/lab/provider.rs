//! The simulated clouds.

/// Which cloud a lab simulates.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Provider {
    Aws,
    Gce,
    Hetzner,
    OpenStack,
    Azure,
    DigitalOcean,
}

impl Provider {
    /// As the lab and the setting `cloud` have it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Aws => "aws",
            Self::Gce => "gce",
            Self::Hetzner => "hetzner",
            Self::OpenStack => "openstack",
            Self::Azure => "azure",
            Self::DigitalOcean => "digitalocean",
        }
    }
}
