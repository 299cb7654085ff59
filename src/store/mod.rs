//! Where workspaces outlive their runs: a folder or an S3 bucket. The only user of `object_store`.
//!
//! ```text
//! keys/<workspaceKey>/<stamp>-<epoch>.v1.tar.gz
//! runs/<execution id>/<stamp>-<epoch>.v1.tar.gz
//! runs/<execution id>/<stamp>-<epoch>.interrupted.v1.tar.gz
//! ```
//!
//! Each run writes an object of its own, which appears whole or not at all, and the highest stamp
//! counts. So a save that comes late can't overwrite that of a later run.

mod bucket;

pub use bucket::Options;

use crate::{
    error::{Doing, Error, ErrorCode, ErrorKind, Result},
    model::ExecutionId,
    workspace::DiskFloor,
};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, buffered::BufWriter, local::LocalFileSystem, path::Path};
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    fmt,
    fs::File,
    io,
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};
use tokio::io::AsyncWriteExt;

const FORMAT: &str = "v1.tar.gz";
const INTERRUPTED_FORMAT: &str = "interrupted.v1.tar.gz";
/// S3 takes 10,000 parts.
const PART: usize = 8 << 20;
const PARTS_AT_ONCE: usize = 2;
/// The most that the library has been given and has not written yet.
const MAX_UNWRITTEN: usize = (PARTS_AT_ONCE + 1) * PART;
const MAX_PAUSE: Duration = Duration::from_secs(60);
/// For the library, sending a part is one long pause before the answer. So a part gets the time that
/// it takes at 16 KiB a second.
const MAX_PART_TIME: Duration = Duration::from_secs(MAX_PAUSE.as_secs() + PART as u64 / (16 << 10));

#[derive(Clone, Debug)]
pub enum Settings {
    Folder(PathBuf),
    Bucket {
        bucket: String,
        prefix: String,
        options: Options,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SaveName {
    Key(String),
    Run(ExecutionId),
}

/// One run's save of a name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version {
    /// When the run began, in microseconds, but always above the stamp that it began from.
    pub stamp: u64,
    /// That of a fleet's claim, or 0.
    pub epoch: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SaveKind {
    Ordinary,
    /// Of a run that the daemon's stop or crash has ended. It is kept whether or not runs are retained.
    Interrupted,
}

#[derive(Clone, Debug)]
pub struct Stored {
    pub version: Version,
    pub kind: SaveKind,
    pub size: u64,
    pub saved_at: SystemTime,
    path: Path,
}

pub struct Store {
    objects: Arc<dyn ObjectStore>,
    /// The same objects, with a longer timeout.
    uploads: Arc<dyn ObjectStore>,
    folder: Option<PathBuf>,
    /// It applies to a folder alone.
    floor: DiskFloor,
}

impl Store {
    pub fn open(settings: &Settings, floor: DiskFloor) -> Result<Self> {
        let unusable =
            |error: &dyn fmt::Display| ErrorKind::Setup.error(format!("SANDBOX_STORE can't be used: {error}"));
        match settings {
            Settings::Folder(folder) => {
                std::fs::DirBuilder::new()
                    .recursive(true)
                    .mode(0o700)
                    .create(folder)
                    .map_err(|error| unusable(&error))?;
                let files = LocalFileSystem::new_with_prefix(folder).map_err(|error| unusable(&error))?;
                let files = Arc::new(files.with_fsync(true).with_automatic_cleanup(true));
                Ok(Self {
                    objects: files.clone(),
                    uploads: files,
                    folder: Some(folder.clone()),
                    floor,
                })
            }
            Settings::Bucket {
                bucket,
                prefix,
                options,
            } => {
                let open = |time_limit| bucket::open(bucket, prefix, options, time_limit);
                Ok(Self {
                    objects: open(MAX_PAUSE)?,
                    uploads: open(MAX_PART_TIME)?,
                    folder: None,
                    floor,
                })
            }
        }
    }

    /// Oldest first.
    pub async fn versions(&self, name: &SaveName) -> Result<Vec<Stored>> {
        let mut versions: Vec<Stored> = self
            .list(&name.folder())
            .map_ok(|(_, stored)| stored)
            .try_collect()
            .await?;
        versions.sort_by_key(|stored| (stored.version, stored.saved_at));
        Ok(versions)
    }

    /// The latest of each key, for up to `most` keys.
    pub async fn keys(&self, most: usize) -> Result<BTreeMap<String, Stored>> {
        let mut listing = self.list(&"keys".into());
        let mut latest = BTreeMap::<String, Stored>::new();
        while let Some((key, stored)) = listing.try_next().await? {
            if latest.get(&key).is_none_or(|known| known.version < stored.version) {
                latest.insert(key, stored);
            }
            if latest.len() > most {
                return Err(ErrorKind::TooLarge.error(format!("more than {most} workspaces to list")));
            }
        }
        Ok(latest)
    }

    pub async fn read(&self, stored: &Stored) -> Result<BoxStream<'static, io::Result<Bytes>>> {
        if !stored.path.as_ref().ends_with(FORMAT) {
            return Err(ErrorKind::Conflict.error("the workspace was saved in a later format: upgrade this daemon"));
        }
        match self.objects.get(&stored.path).await.map_err(unavailable)? {
            // In larger reads than the library's own.
            object_store::GetResult {
                payload: object_store::GetResultPayload::File(file, _),
                ..
            } => Ok(tokio_util::io::ReaderStream::with_capacity(tokio::fs::File::from_std(file), 256 << 10).boxed()),
            object => Ok(object.into_stream().map_err(io::Error::other).boxed()),
        }
    }

    pub async fn write(
        &self,
        name: &SaveName,
        version: Version,
        kind: SaveKind,
        pieces: impl Stream<Item = Result<Bytes>>,
    ) -> Result<()> {
        let path = name.path(version, kind);
        let mut floor = self.floor;
        if let Some(folder) = &self.folder {
            // What the library had staged when an earlier attempt was killed.
            let _ = std::fs::remove_file(folder.join(format!("{path}#1")));
            floor = floor.for_save(folder);
        }
        let mut writer = BufWriter::with_capacity(self.uploads.clone(), path, PART).with_max_concurrency(PARTS_AT_ONCE);
        let written = async {
            let mut pieces = std::pin::pin!(pieces);
            let mut size = 0;
            while let Some(piece) = pieces.try_next().await? {
                size += piece.len();
                self.check_room(floor, size.min(MAX_UNWRITTEN))?;
                writer.put(piece).await.map_err(unavailable)?;
            }
            Ok(())
        };
        if let Err(error) = written.await {
            let _ = writer.abort().await;
            return Err(error);
        }
        writer.shutdown().await.map_err(unavailable)
    }

    fn check_room(&self, floor: DiskFloor, more_bytes: usize) -> Result<()> {
        let Some(folder) = &self.folder else { return Ok(()) };
        let has_room = File::open(folder).and_then(|folder| floor.check_room(folder, more_bytes as u64));
        has_room.doing("write the save")
    }

    /// Moves each of a key's versions that `chosen` picks to a key of its own, where a person can find it.
    pub async fn set_aside(&self, key: &str, chosen: impl Fn(Version) -> bool) -> Result<()> {
        for stored in self
            .versions(&SaveName::Key(key.into()))
            .await?
            .iter()
            .filter(|stored| chosen(stored.version))
        {
            // A key may have 128 characters.
            let new_key = format!("{key:.96}.displaced-{}", stored.version.stamp);
            tracing::warn!(key, new_key, "setting a save aside: a later run has saved its key");
            let pieces = self.read(stored).await?.map_err(unavailable);
            self.write(&SaveName::Key(new_key), stored.version, stored.kind, pieces)
                .await?;
            self.delete_one(stored).await?;
        }
        Ok(())
    }

    /// Deletes the versions that `doomed` picks.
    pub async fn delete(&self, name: &SaveName, doomed: impl Fn(Version) -> bool) -> Result<()> {
        for stored in self
            .versions(name)
            .await?
            .iter()
            .filter(|stored| doomed(stored.version))
        {
            self.delete_one(stored).await?;
        }
        Ok(())
    }

    /// All saves under execution ids, each with its id.
    pub fn runs(&self) -> BoxStream<'static, Result<(String, Stored)>> {
        self.list(&"runs".into())
    }

    pub async fn delete_one(&self, stored: &Stored) -> Result<()> {
        match self.objects.delete(&stored.path).await {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            deleted => deleted.map_err(unavailable),
        }
    }

    /// Each with its key or execution id.
    fn list(&self, folder: &Path) -> BoxStream<'static, Result<(String, Stored)>> {
        let describe = |ObjectMeta {
                            location,
                            size,
                            last_modified,
                            ..
                        }: ObjectMeta| {
            let (numbers, format) = location.filename()?.split_once('.')?;
            let (stamp, epoch) = numbers.split_once('-')?;
            let kind = match format {
                INTERRUPTED_FORMAT => SaveKind::Interrupted,
                _ => SaveKind::Ordinary,
            };
            let version = Version {
                stamp: stamp.parse().ok()?,
                epoch: epoch.parse().ok()?,
            };
            let name = location.as_ref().split('/').nth(1)?.to_owned();
            Some((
                name,
                Stored {
                    version,
                    kind,
                    size,
                    saved_at: last_modified.into(),
                    path: location,
                },
            ))
        };
        self.objects
            .list(Some(folder))
            .map_err(unavailable)
            .try_filter_map(move |meta| std::future::ready(Ok(describe(meta))))
            .boxed()
    }
}

impl Stored {
    pub fn is_older_than(&self, age: Duration) -> bool {
        self.saved_at.elapsed().is_ok_and(|elapsed| elapsed > age)
    }
}

impl SaveName {
    /// The names that a run with this key, and retained under this id, is saved under.
    pub fn all_of(key: Option<&str>, retained_id: Option<ExecutionId>) -> Vec<Self> {
        key.map(|key| Self::Key(key.into()))
            .into_iter()
            .chain(retained_id.map(Self::Run))
            .collect()
    }

    fn folder(&self) -> Path {
        match self {
            Self::Key(key) => format!("keys/{key}").into(),
            Self::Run(id) => format!("runs/{id}").into(),
        }
    }

    fn path(&self, Version { stamp, epoch }: Version, kind: SaveKind) -> Path {
        let format = match kind {
            SaveKind::Ordinary => FORMAT,
            SaveKind::Interrupted => INTERRUPTED_FORMAT,
        };
        format!("{}/{stamp}-{epoch}.{format}", self.folder()).into()
    }
}

/// Without the body of S3's answer, which may repeat the access key and the signed request.
fn unavailable(error: impl fmt::Display) -> Error {
    let text = error.to_string();
    let code = text
        .split_once("<Code>")
        .and_then(|(_, rest)| rest.split('<').next())
        .unwrap_or_default();
    let cause = text.split('<').next().unwrap_or_default();
    ErrorKind::Unavailable
        .error(format!("the workspace store failed: {cause}{code}"))
        .with_code(ErrorCode::StoreUnavailable)
}
