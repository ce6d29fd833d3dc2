//! Fits the host's copy of an agent into an image.

use std::path::Path;

use crate::base::{Context, ErrorKind, Result};
use crate::image::OpenImage;
use crate::policy::preset::PreparedAgent;
use crate::toolroot::linkage;

const PREFIX: &str = "/immure/agent";

/// Moves the agent's executable or interpreter aside, so that it covers no program of the image's,
/// and brings the libraries that the image lacks. The C library is always the image's own.
pub fn adapt(agent: &mut PreparedAgent, image: &OpenImage, context: &Context) -> Result<()> {
    let Some(program) = agent.argv.first_mut() else { return Ok(()) };
    let Some((source, target)) = agent.mounts.iter_mut().find(|(_, target)| target == program)
    else {
        return Ok(());
    };
    *target = Path::new(PREFIX).join("bin").join(source.file_name().unwrap_or_default());
    *program = target.clone().into();

    let linkage = linkage::of(source, context)?;
    let multiarch = format!("{}-linux-gnu", std::env::consts::ARCH);
    let has = |name: &Path| {
        let dirs = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"].map(Path::new);
        dirs.iter().any(|dir| {
            image.files.has(dir.join(name)) || image.files.has(dir.join(&multiarch).join(name))
        })
    };
    if linkage.needs_glibc && !has("libc.so.6".as_ref()) {
        return Err(ErrorKind::Unsupported
            .error(format!("the agent cannot run in the image {}", image.image.name))
            .because(format!("{} needs glibc, which the image lacks", source.display()))
            .remedy("use an image with glibc, such as one of Debian or Ubuntu"));
    }
    let own = Path::new(PREFIX).join("lib");
    for library in linkage.libraries {
        let name = Path::new(library.file_name().unwrap_or_default());
        if !has(name) {
            agent.mounts.push((library.clone(), own.join(name)));
            let of_image = image
                .image
                .env
                .iter()
                .rev()
                .find_map(|entry| entry.strip_prefix("LD_LIBRARY_PATH="));
            let dirs = Vec::from_iter(of_image.into_iter().chain(own.to_str()));
            agent.env.insert("LD_LIBRARY_PATH".into(), dirs.join(":"));
        }
    }
    Ok(())
}
