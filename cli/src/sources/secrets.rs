//! A source's secrets are saved when it is configured, so that they are in no daemon's environment.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use ipc::source::Secret;
use observers::webhook::gate::LEAST_SECRET_BYTES;
use policy::grants::{Allowance, Grant, Grants};
use policy::sources::secret_file_name;
use spool::source::{Kind, Source, SourceId};
use spool::text::{quoted, shown};
use spool::{Dir, Places, Root, SecretName};

use crate::context::{Context, require_person};
use crate::error::{Result, refuse};
use crate::operate::units;

pub fn from_shell(name: &SecretName) -> Option<String> {
    std::env::var(name.as_str()).ok().filter(|it| !it.is_empty() && !name.is_gh())
}

pub fn saved(source: &Source, name: &SecretName, places: &Places) -> Option<Secret> {
    let bytes =
        Dir::open(&places.secrets()).ok()?.read(secret_file_name(source.id(), name)).ok()??;
    Secret::new(str::from_utf8(&bytes).ok()?).ok()
}

/// The names for which the daemon has nowhere to look.
pub fn missing<'a>(source: &'a Source, places: &Places) -> Vec<&'a SecretName> {
    let mut names = source.secret_names();
    names.retain(|it| !it.is_gh() && saved(source, it, places).is_none());
    names.retain(|_| Grants::load(places).credential_file(&source.wake_root).is_none());
    names
}

/// Those that `value_of` has. An error repeats none of them.
pub fn gather(
    source: &Source,
    value_of: impl Fn(&SecretName) -> Option<String>,
) -> Result<Vec<(&SecretName, Secret)>> {
    let mut secrets = Vec::new();
    for (name, value) in
        source.secret_names().into_iter().filter_map(|it| Some((it, value_of(it)?)))
    {
        let secret = Secret::new(&value).map_err(|why| format!("{name} {why}; export it anew"))?;
        if source.kind() == Kind::GithubWebhook && secret.reveal().len() < LEAST_SECRET_BYTES {
            refuse!(
                "{name} has fewer than {LEAST_SECRET_BYTES} bytes; make one with `export {name}=$(openssl rand -hex 32)`"
            );
        }
        secrets.push((name, secret));
    }
    Ok(secrets)
}

/// Returns what to tell the operator.
pub fn save(
    source: &Source,
    places: &Places,
    value_of: impl Fn(&SecretName) -> Option<String>,
) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    for (name, secret) in gather(source, value_of)? {
        Dir::create(&places.secrets())?
            .replace(&secret_file_name(source.id(), name), secret.reveal())?;
        notes
            .push(format!("saved {name} in {}, which only you can read", shown(&places.secrets())));
    }
    let lacking = |name| {
        format!(
            "warning: {name} is not set in this shell; export it and run `{}`",
            source.configure_command()
        )
    };
    notes.extend(missing(source, places).into_iter().map(lacking));
    Ok(notes)
}

/// Deletes a source's saved secrets, but for these.
pub fn prune(id: SourceId, kept: &[&SecretName], places: &Places) -> Result<()> {
    let Ok(folder) = Dir::open(&places.secrets()) else { return Ok(()) };
    let is_kept = |file: &str| kept.iter().any(|it| secret_file_name(id, it) == file);
    for file in folder.names()? {
        if file.to_str().is_some_and(|it| it.starts_with(&format!("{id}.")) && !is_kept(it)) {
            folder.remove(file)?;
        }
    }
    Ok(())
}

/// For `--github-credential-file`.
pub fn credential_file(context: &Context, root: &Root, typed: &Path) -> Result<Grant> {
    require_person("name a credential file")?;
    let path = std::path::absolute(typed)?;
    let metadata = path.metadata().map_err(spool::Error::io("read", &path))?;
    if !metadata.is_file()
        || metadata.uid() != nix::unistd::geteuid().as_raw()
        || metadata.mode() & 0o077 != 0
    {
        refuse!(
            "{} must be a file of yours that nobody else can read; run `chmod 600 {}`",
            shown(&path),
            quoted(&units::text(&path)?)
        );
    }
    units::text(&path)?;
    let grant =
        Grant { wake_root: root.path().to_owned(), allows: Allowance::CredentialFile { path } };
    grant.check(&context.writable())?;
    Ok(grant)
}

/// A root has one such file.
pub fn use_credential_file(grant: &Grant, places: &Places) -> Result<()> {
    let earlier = Grants::load(places).credential_file(&grant.wake_root).map(|it| it.0);
    grant.add(places)?;
    if let Some(id) = earlier.filter(|it| *it != grant.id()) {
        Grants::revoke(id, places)?;
    }
    Ok(())
}
