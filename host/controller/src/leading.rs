//! The controller that leads: it loads a core from the store, and serves until it has to stop.

use crate::disk::Disk;
use crate::driver::{Driver, Handle, Keeping};
use crate::enrolment::HostKeys;
use crate::hosts::Front;
use crate::plugins::{self, Faults, Plugins};
use crate::requests::Service;
use crate::worker::Worker;
use crate::{
    ControllerError, Ending, Own, admission, events, failed, now, parse_config, planning, read_config,
};
use muster_core::Core;
use muster_model::config::Config;
use muster_model::record::Write;
use muster_replica::Leadership;
use muster_store::StoreError;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{oneshot, watch};

/// For the reply to a reconfiguration, and the news of other controllers, to leave.
const LAST_WORDS: Duration = Duration::from_millis(200);

pub async fn lead(
    own: Own,
    leadership: Option<Leadership>,
    front: &Front,
) -> Result<Ending, ControllerError> {
    let serve = async {
        let leads = leadership.clone();
        // Not on this thread, which has to go on answering the other controllers.
        let loaded = tokio::task::spawn_blocking(move || load(own, leads)).await;
        let (service, stopped) =
            loaded.map_err(|error| failed("cannot load the cluster's state")(error.into()))??;
        tokio::spawn(crate::disk::expire_history(service.clone()));
        tokio::spawn(crate::disk::take_snapshots(service.clone()));
        tokio::spawn(crate::fence::fence_silent_nodes(service.users.core.clone()));
        front.service.send_replace(Some(service.clone()));
        front.others.send_replace(None);
        tracing::info!("{} is serving", service.own.name);
        let mut members = service.members.subscribe();
        let keep_members = async {
            match &leadership {
                Some(leadership) => match leadership.keep_members(members).await {},
                None => drop(members.wait_for(|members| members.len() > 1).await),
            }
            tokio::time::sleep(LAST_WORDS).await;
        };
        tokio::select! {
            () = keep_members => Ok(Ending::StartAfresh),
            error = stopped => Err(error.unwrap_or_else(|_| StoreError::Stream(std::io::Error::other("the core stopped")).into())),
        }
    };
    let Some(leadership) = &leadership else { return serve.await };
    tokio::select! {
        ended = serve => ended,
        cause = leadership.lost() => Err(cause.into()),
    }
}

/// Of several controllers, the one that takes over goes on as the last left off, whatever its own file says.
fn config_in_force(own: &Own, is_one_of_several: bool) -> Result<(Config, String), ControllerError> {
    let Some(text) = own.store.config()?.filter(|_| is_one_of_several) else {
        return read_config(&own.config_path);
    };
    let mut config = parse_config(&text, &own.config_path)?;
    // Unless that is from when it was alone, and it has been restarted with others.
    match read_config(&own.config_path) {
        Ok(file) if config.controller.members.is_empty() => return Ok(file),
        Ok((file, own_text)) => {
            if own_text != text {
                tracing::warn!(
                    "{} is not what was last applied, and counts only after `scontrol reconfigure`",
                    own.config_path.display()
                );
            }
            (config.state_dir, config.controller.listen) = (file.state_dir, file.controller.listen);
            config.web = file.web;
        }
        Err(error) => tracing::warn!("{error}"),
    }
    Ok((config, text))
}

/// The receiver hears why the core stopped.
fn load(
    own: Own,
    leadership: Option<Leadership>,
) -> Result<(Arc<Service>, oneshot::Receiver<ControllerError>), ControllerError> {
    let (store, (config, text)) = (own.store.clone(), config_in_force(&own, leadership.is_some())?);
    store.upgrade(|group| match &leadership {
        Some(leadership) => leadership.commit(group).map_err(ControllerError::from),
        None => Ok(store.commit_group(group)?),
    })?;
    let mut stored = store.load()?;
    let roster = stored.roster.take();
    let own_uid = nix::unistd::geteuid();
    if let Some(user) =
        nix::unistd::User::from_uid(own_uid).ok().flatten().filter(|_| stored.accounts.version == 0)
    {
        stored.accounts.enrol(&user.name);
    }
    let mut loading = Core::load(config.clone(), stored, own_uid.as_raw(), now());
    store.load_jobs(now().minus_seconds(config.settings.keep_finished_seconds.max(60).into()), |job| {
        loading.add(job)
    })?;
    let mut core = loading.finish();
    core.save(Write::Config(text));

    let (era, (publish_roles, roles)) = (core.era(), watch::channel(core.roles().clone()));
    let (faults, threads) = (Faults::default(), failed("cannot start a thread"));
    let keeping =
        Keeping { store: store.clone(), leadership: leadership.clone(), disk: Disk::new(own.folder.clone()) };
    let start_threads = || {
        let (handle, inbox) = Handle::new();
        let (planner, gave_way) = planning::start(handle.clone(), faults.clone())?;
        let admission = Worker::start("admission", admission::Chain::new(handle.clone(), faults.clone()))?;
        let events = events::Events::start(config.cluster.clone(), handle.clone(), faults.clone())?;
        let users =
            plugins::Users { core: handle, planner, admission, events, nodes: plugins::Nodes::default() };
        Ok((users.clone(), gave_way, Driver::start(core, keeping, users, publish_roles, inbox)?))
    };
    let (users, gave_way, mut stopped) = start_threads().map_err(threads)?;
    let plugins = Plugins::start(&config, store.clone(), roster, users.clone(), faults);
    let plugins = plugins.map_err(|error| stopped.try_recv().unwrap_or(error))?;
    plugins.replace_those_that_give_way(gave_way).map_err(failed("cannot start a thread"))?;
    let members = watch::Sender::new(config.controller.all());
    let (host_keys, (estimates, turns, appointed)) = (HostKeys::new(store.host_keys()?), Default::default());
    let service = Service {
        own,
        store,
        plugins,
        users,
        leadership,
        era,
        members,
        roles,
        host_keys,
        appointed,
        turns,
        estimates,
    };
    Ok((Arc::new(service), stopped))
}
