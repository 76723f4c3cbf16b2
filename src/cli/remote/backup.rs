//! `ringpost backup`.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::Args;

use super::output::Output;
use super::{Action, Stop};
use crate::Client;
use crate::cli::progress::{self, with_spinner};

#[derive(Args)]
pub struct Backup {
    /// Where to write the backup. A file of that name is replaced only once the new one is whole
    file: PathBuf,
}

impl Action for Backup {
    async fn run(self, client: &Client, output: &mut Output) -> Result<(), Stop> {
        let in_file = |error: io::Error| Stop::failed(format_args!("{}: {error}", self.file.display()));
        // Renaming over a device or a pipe would replace it.
        if self.file.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return Err(in_file(io::Error::other("not a regular file")));
        }
        let folder = self.file.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        let mut partial = tempfile::NamedTempFile::new_in(folder).map_err(in_file)?;

        let mut backup = with_spinner("writing a checkpoint", client.backup()).await?;
        let bar = progress::bytes("copying", Some(backup.size()));
        while let Some(piece) = backup.next_piece().await? {
            partial.write_all(&piece).map_err(in_file)?;
            bar.inc(piece.len() as u64);
        }
        let keep = || {
            partial.as_file().sync_all()?;
            partial.persist(&self.file)?;
            File::open(folder)?.sync_all()
        };
        keep().map_err(in_file)?;
        drop(bar);

        let (file, bytes) = (self.file.display().to_string(), backup.size());
        let text = format!("wrote {} to {file}", bytesize::ByteSize(bytes));
        Ok(output.either(&serde_json::json!({ "file": file, "bytes": bytes }), &text)?)
    }
}
