//! What this machine allows the process, from which two defaults follow.

use std::fs;
use std::num::NonZero;
use std::path::Path;

/// The CPUs that the affinity mask and the cgroup's quota allow.
pub(super) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

/// The machine's memory, or the cgroup's limit where that is lower.
pub(super) fn memory_bytes() -> usize {
    let system = rustix::system::sysinfo();
    let installed = (system.totalram as usize).saturating_mul(system.mem_unit as usize);
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_limit(Path::new("/sys/fs/cgroup"), &membership).map_or(installed, |limit| limit.min(installed))
}

/// The lowest memory limit on the process's cgroup and its ancestors, each of which binds it.
fn cgroup_limit(mount: &Path, membership: &str) -> Option<usize> {
    let hierarchies = membership.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        match controllers {
            "" => Some((mount.to_owned(), group, "memory.max")),
            "memory" => Some((mount.join("memory"), group, "memory.limit_in_bytes")),
            _ => None,
        }
    });
    hierarchies
        .flat_map(|(root, group, file)| Path::new(group).ancestors().map(move |group| root.join(group).join(file)))
        .filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok())
        .min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_among(files: &[(&str, &str)], membership: &str) -> Option<usize> {
        let mount = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let file = mount.path().join(name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        }
        cgroup_limit(mount.path(), membership)
    }

    #[test]
    fn a_limit_on_an_ancestor_binds() {
        let files = [("a/b/c/memory.max", "max\n"), ("a/b/memory.max", "9000\n"), ("a/memory.max", "4096\n")];
        assert_eq!(limit_among(&files, "0::/a/b/c\n"), Some(4096));
    }

    #[test]
    fn a_container_sees_its_limit_at_the_root() {
        assert_eq!(limit_among(&[("memory.max", "8192\n")], "0::/\n"), Some(8192));
        let first_version = [("memory/memory.limit_in_bytes", "8192\n")];
        assert_eq!(limit_among(&first_version, "5:cpu:/docker/1f\n4:memory:/docker/1f\n"), Some(8192));
    }

    #[test]
    fn max_is_no_limit() {
        assert_eq!(limit_among(&[("a/memory.max", "max\n")], "0::/a\n"), None);
    }
}
