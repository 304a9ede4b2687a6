//! How much memory and storage this process may still use.

use super::detect::medium_of;
use crate::{Error, Medium, Result};
use std::fs;
use std::path::Path;

/// What a directory can still take.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Room {
    /// The medium that it is on.
    pub medium: Medium,
    /// Bytes that its filesystem has free for this user.
    pub free_bytes: u64,
}

/// The medium and free space of a directory.
pub fn room(directory: &Path) -> Result<Room> {
    let inspect = || {
        let handle = fs::File::open(directory)?;
        let stat = rustix::fs::fstatvfs(&handle)?;
        let free_bytes = stat.f_bavail.saturating_mul(stat.f_frsize);
        std::io::Result::Ok(Room { medium: medium_of(&handle), free_bytes })
    };
    inspect().map_err(|cause| Error::io(format_args!("inspect {}", directory.display()), cause))
}

/// The least of the machine's available memory and the limits of this process's control groups,
/// in bytes, or `None` where the system does not say.
pub fn available_memory() -> Option<u64> {
    available_under(Path::new("/"))
}

fn available_under(root: &Path) -> Option<u64> {
    let text = |path: &Path| fs::read_to_string(path).unwrap_or_default();
    let meminfo = text(&root.join("proc/meminfo"));
    let machine = meminfo.lines().find_map(|line| {
        let kib = line.strip_prefix("MemAvailable:")?.trim().strip_suffix(" kB")?;
        Some(kib.parse::<u64>().ok()? << 10)
    });
    let groups = text(&root.join("proc/self/cgroup"));
    let limits = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (mount, limit) = match controllers {
            "" => ("sys/fs/cgroup", "memory.max"),
            "memory" => ("sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        let limit_of = |group| text(&root.join(mount).join(group).join(limit)).trim().parse().ok();
        Path::new(group).ancestors().filter_map(limit_of).min()
    });
    limits.chain(machine).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn available(files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        available_under(root.path())
    }

    #[test]
    fn the_tightest_limit_wins() {
        let meminfo = ("proc/meminfo", "MemTotal: 900 kB\nMemAvailable:    800 kB\n");
        assert_eq!(available(&[]), None);
        assert_eq!(available(&[meminfo]), Some(800 << 10));
        let version_2 = [
            meminfo,
            ("proc/self/cgroup", "0::/outer/inner\n"),
            ("sys/fs/cgroup/outer/memory.max", "5000\n"),
            ("sys/fs/cgroup/outer/inner/memory.max", "max\n"),
        ];
        assert_eq!(available(&version_2), Some(5000));
        let version_1 = [
            meminfo,
            ("proc/self/cgroup", "5:cpu:/\n4:memory:/job\n"),
            ("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "7000\n"),
        ];
        assert_eq!(available(&version_1), Some(7000));
    }
}
