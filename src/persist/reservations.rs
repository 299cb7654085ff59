//! Which save names are in use on this host, so that no two runs write the same one.

use crate::{
    error::{Error, ErrorCode, ErrorKind, Result},
    model::ExecutionId,
    node::Folders,
    store::SaveName,
    task::lock,
};
use std::{collections::HashMap, sync::Mutex};

/// Why a name can't be given to a new run.
#[derive(Clone, Debug)]
pub enum Reservation {
    /// A run has it, from its create until its workspace is saved.
    Live { holder: Option<ExecutionId> },
    /// Its run has ended, and the workspace is still waiting on this host to be saved.
    Unsaved { folders_id: String, cause: Error },
}

#[derive(Default)]
pub struct Reservations {
    by_name: Mutex<HashMap<SaveName, Reservation>>,
}

/// Releases a name when it is dropped.
pub struct ReservationGuard<'a> {
    reservations: &'a Reservations,
    name: SaveName,
}

impl Reservation {
    /// The error for a caller who wants the name.
    pub fn to_error(&self) -> Error {
        match self {
            Self::Live { holder } => {
                let error = ErrorKind::Conflict.error("a live run has this workspace");
                let error = error.with_code(ErrorCode::WorkspaceInUse);
                match holder {
                    Some(id) => error.with_hint(format!("the run {id} has it: use that run, or end it first")),
                    None => error,
                }
            }
            Self::Unsaved { cause, .. } => {
                let message = format!("this workspace is not saved yet: {cause}");
                ErrorKind::Conflict.error(message).with_code(ErrorCode::SavePending)
            }
        }
    }

    pub fn is_unsaved(&self) -> bool {
        matches!(self, Self::Unsaved { .. })
    }
}

impl Reservations {
    /// Reserves these names for one run. Fails, reserving none, if any is in use.
    pub fn reserve(&self, names: &[SaveName], holder: Option<ExecutionId>) -> Result<()> {
        let mut by_name = lock(&self.by_name);
        if let Some(existing) = names.iter().find_map(|name| by_name.get(name)) {
            return Err(existing.to_error());
        }
        by_name.extend(names.iter().map(|name| (name.clone(), Reservation::Live { holder })));
        Ok(())
    }

    /// Reserves one name for as long as the guard lives.
    pub fn reserve_for_now(&self, name: &SaveName) -> Result<ReservationGuard<'_>> {
        self.reserve(std::slice::from_ref(name), None)?;
        Ok(ReservationGuard {
            reservations: self,
            name: name.clone(),
        })
    }

    pub fn mark_live(&self, names: &[SaveName], holder: ExecutionId) {
        self.set(names, &Reservation::Live { holder: Some(holder) });
    }

    pub fn mark_unsaved(&self, names: &[SaveName], folders: &Folders, cause: Error) {
        self.set(
            names,
            &Reservation::Unsaved {
                folders_id: folders.id().into(),
                cause,
            },
        );
    }

    fn set(&self, names: &[SaveName], reservation: &Reservation) {
        lock(&self.by_name).extend(names.iter().map(|name| (name.clone(), reservation.clone())));
    }

    pub fn release(&self, names: &[SaveName]) {
        lock(&self.by_name).retain(|name, _| !names.contains(name));
    }

    pub fn get(&self, name: &SaveName) -> Option<Reservation> {
        lock(&self.by_name).get(name).cloned()
    }

    pub fn all(&self) -> HashMap<SaveName, Reservation> {
        lock(&self.by_name).clone()
    }
}

impl Drop for ReservationGuard<'_> {
    fn drop(&mut self) {
        self.reservations.release(std::slice::from_ref(&self.name));
    }
}
