//! Writes the bundle of a settled attempt.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::Path;

use super::manifest::{Digest, EVIDENCE, MANIFEST, Manifest, PATCH, RECEIPTS, SIGNATURE, VERSION};
use super::signature;
use crate::base::dirs::StagedFile;
use crate::base::{ErrorKind, Result, ResultExt};
use crate::store::AttemptDir;

/// Writes the bundle to `output`, atomically. Also returns whether its patch is complete.
pub fn export(
    attempt: &AttemptDir,
    checkpoint: Option<u32>,
    output: &Path,
    key: Option<&Path>,
) -> Result<(Manifest, bool)> {
    // Held to the end, so that nothing resumes or removes the attempt meanwhile.
    let _settled = attempt.settled().context("only a settled attempt can be exported")?;
    let unwritable = || format!("cannot write {}", output.display());
    if output == Path::new("-") || output.metadata().is_ok_and(|found| !found.is_file()) {
        return Err(ErrorKind::InvalidInput
            .error(unwritable())
            .because("it is not a regular file")
            .remedy("name a file with -o"));
    }
    attempt.evidence()?;
    let (files, notes, is_complete) = gather(attempt, checkpoint)?;
    let mut manifest = None;
    let staged = StagedFile::write(rustix::fs::CWD, output, 0o600, |file| {
        manifest = Some(pack(attempt.id(), files, notes, key, BufWriter::new(file)));
        Ok(())
    });
    let staged = (staged.with_context(unwritable))
        .map_err(|error| error.remedy("name a file in a directory that you can write"))?;
    let manifest = manifest.expect("it was written").with_context(unwritable)?;
    staged.commit().with_context(unwritable)?;
    Ok((manifest, is_complete))
}

type Named<T> = Vec<(&'static str, T)>;

fn gather(
    attempt: &AttemptDir,
    checkpoint: Option<u32>,
) -> Result<(Named<File>, Vec<String>, bool)> {
    let mut files = Vec::new();
    let records = [EVIDENCE, "plan.json", "spec.json"].map(|name| (name, attempt.dir().join(name)));
    for (name, path) in
        records.into_iter().chain([(RECEIPTS, attempt.relay_dir().join(crate::relay::LOG))])
    {
        match File::open(&path) {
            Ok(file) => files.push((name, file)),
            // An attempt that never used the relay has no log, and not every engine has a spec.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => {
                return Err(error).with_context(|| format!("cannot read {}", path.display()));
            }
        }
    }
    if let (Some(next), None) = (attempt.successor()?, checkpoint) {
        return Ok((
            files,
            vec![format!("there is no patch: the attempt {next} has the workspace")],
            true,
        ));
    }
    let Some(workspace) = crate::service::review::open(attempt, checkpoint)? else {
        return Ok((
            files,
            vec!["there is no patch: the attempt keeps no workspace".to_owned()],
            true,
        ));
    };
    let mut patch = BufWriter::new(tempfile::tempfile().context("cannot make a temporary file")?);
    let (mut notes, is_complete) = workspace.write_patch(&mut patch)?;
    notes.extend(checkpoint.map(|number| format!("the patch is that of checkpoint {number}")));
    files.push((PATCH, patch.into_inner().context("cannot write the patch")?));
    Ok((files, notes, is_complete))
}

pub(super) fn pack(
    attempt: &str,
    mut files: Named<impl Read + Seek>,
    notes: Vec<String>,
    key: Option<&Path>,
    output: impl Write,
) -> Result<Manifest> {
    let digest = |(name, file): &mut (&str, _)| {
        let digest = Seek::rewind(file).and_then(|()| Digest::of(file));
        Ok(((*name).to_owned(), digest.with_context(|| format!("cannot read {name}"))?))
    };
    let manifest = Manifest {
        version: VERSION,
        immure: env!("CARGO_PKG_VERSION").to_owned(),
        attempt: attempt.to_owned(),
        exported_at: jiff::Timestamp::now(),
        files: files.iter_mut().map(digest).collect::<Result<_>>()?,
        notes,
    };
    let listing = serde_json::to_vec_pretty(&manifest).context("cannot encode the manifest")?;
    let signed = key.map(|key| signature::sign(&listing, key)).transpose()?;

    let mut tar = tar::Builder::new(output);
    let mut add = |name: &str, size: u64, content: &mut dyn Read| {
        let mut header = tar::Header::new_ustar();
        header.set_entry_type(tar::EntryType::Regular);
        header.set_size(size);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(manifest.exported_at.as_second().unsigned_abs());
        tar.append_data(&mut header, name, content.take(size))
    };
    let mut write = || -> io::Result<()> {
        add(MANIFEST, listing.len() as u64, &mut &listing[..])?;
        signed
            .iter()
            .try_for_each(|signed| add(SIGNATURE, signed.len() as u64, &mut &signed[..]))?;
        files.iter_mut().try_for_each(|(name, file)| {
            file.rewind().and_then(|()| add(name, manifest.files[*name].size, file))
        })
    };
    write().and_then(|()| tar.into_inner()?.flush()).context("cannot write the archive")?;
    Ok(manifest)
}
