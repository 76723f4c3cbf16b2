//! A small ext4 file system in a file, in the place of a server's data folder. Its power can be cut.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use rustix::process::Signal;

use crate::server::{DATA_FOLDER, Server};

/// `EXT4_IOC_SHUTDOWN`, and its flag for flushing neither data nor the journal.
const SHUT_DOWN: libc::Ioctl = 0x8004_587d_u32 as libc::Ioctl;
const WITHOUT_FLUSH: u32 = 2;

pub struct LoopDisk {
    image: PathBuf,
    folder: PathBuf,
}

impl LoopDisk {
    pub fn is_possible() -> bool {
        rustix::process::geteuid().is_root() && which::which("mkfs.ext4").is_ok()
    }

    /// Stops the server, and gives it a new, empty disk.
    pub fn under(server: &mut Server, mebibytes: u64) -> Result<Self> {
        server.stop(Signal::KILL)?;
        // In a namespace of its own, the mount cannot outlive this process.
        // SAFETY: it takes no pointer, and leaves the table of descriptors shared.
        ensure!(unsafe { libc::unshare(libc::CLONE_NEWNS) } == 0, std::io::Error::last_os_error());
        run(Command::new("mount").args(["--make-rprivate", "/"]))?;

        let (image, folder) = (server.folder().join("disk.ext4"), server.folder().join(DATA_FOLDER));
        File::create(&image)?.set_len(mebibytes << 20)?;
        run(Command::new("mkfs.ext4").args(["-q", "-m0", "-b4096"]).arg(&image))?;
        let disk = Self { image, folder };
        disk.mount().map(|()| disk)
    }

    /// Loses all that was not synced. The server must have been killed.
    pub fn cut_power(&self) -> Result<()> {
        let witness = self.folder.join("never-synced");
        fs::write(&witness, "x")?;
        let root = File::open(&self.folder)?;
        ensure!(root.metadata()?.dev() != self.image.metadata()?.dev(), "the disk is not mounted");
        // SAFETY: the call only reads the flag, which outlives it.
        let status = unsafe { libc::ioctl(root.as_raw_fd(), SHUT_DOWN, &WITHOUT_FLUSH) };
        ensure!(status == 0, std::io::Error::last_os_error());
        drop(root);
        run(Command::new("umount").arg(&self.folder))?;
        self.mount()?;
        ensure!(fs::read(&witness).unwrap_or_default() != b"x", "the cut kept bytes that were never synced");
        Ok(())
    }

    fn mount(&self) -> Result<()> {
        run(Command::new("mount").args(["-o", "loop"]).args([&self.image, &self.folder]))
    }
}

impl Drop for LoopDisk {
    fn drop(&mut self) {
        // The server may still be running on it.
        if let Err(error) = run(Command::new("umount").arg("--lazy").arg(&self.folder)) {
            eprintln!("could not unmount {}: {error}", self.folder.display());
        }
    }
}

fn run(command: &mut Command) -> Result<()> {
    let output = command.output()?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}
