//! Settings for glibc's allocator. They take about 8 MiB off an idle agent.

/// glibc's default threshold for mmap. Unless it is set, glibc raises it whenever a large block is
/// freed.
#[cfg(target_env = "gnu")]
const LARGE_BLOCK: i32 = 128 << 10;

/// Call it before any thread starts.
#[cfg(target_env = "gnu")]
#[expect(unsafe_code)]
pub fn favour_memory() {
    use nix::libc::{M_ARENA_MAX, M_MMAP_THRESHOLD, mallopt};
    // SAFETY: mallopt takes two integers, and no other thread is allocating.
    unsafe {
        // Each short-lived thread would otherwise leave an arena behind, as large as the most that
        // it ever held.
        mallopt(M_ARENA_MAX, 1);
        mallopt(M_MMAP_THRESHOLD, LARGE_BLOCK);
    }
}

/// Other C libraries have no such settings.
#[cfg(not(target_env = "gnu"))]
pub fn favour_memory() {}
