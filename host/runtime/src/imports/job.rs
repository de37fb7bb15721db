//! A job's request, for admission plugins and hooks.

use super::getters;
use crate::bindings::host::jobs::{self as wit, Host, HostJob};
use crate::instance::State;
use bytes::Bytes;
use muster_model::{
    GresRequest, JobRequest, JobSpec, LicenseRequest, MailEvent, Memory, NodeCount, Per, TimeLimit,
};
use std::convert::identity;
use std::sync::Arc;
use wasmtime::bail;
use wasmtime::component::Resource;

/// The core takes fewer, but sees them only after the call.
const MAX_OPTIONS: usize = 100;

pub enum JobHandle {
    /// Under review, so that it may be changed.
    Open {
        spec: Box<JobSpec>,
        script: Bytes,
    },
    Fixed(Arc<JobSpec>),
}

impl JobHandle {
    fn spec(&self) -> &JobSpec {
        match self {
            Self::Open { spec, .. } => spec,
            Self::Fixed(spec) => spec,
        }
    }

    pub(crate) fn into_spec(self) -> JobSpec {
        match self {
            Self::Open { spec, .. } => *spec,
            Self::Fixed(spec) => Arc::unwrap_or_clone(spec),
        }
    }
}

impl State {
    fn request_mut(&mut self, job: &Resource<JobHandle>) -> wasmtime::Result<&mut JobRequest> {
        match self.table.get_mut(job)? {
            JobHandle::Open { spec, .. } => Ok(&mut spec.request),
            JobHandle::Fixed(_) => bail!("it tried to change a job that is not under review"),
        }
    }
}

/// A getter and a setter for each field, with the conversions of its value to the plugin and back.
macro_rules! fields {
    ($($type:ty, $out:expr, $back:expr => $($field:ident $setter:ident),*;)*) => {$($(
        fn $field(&mut self, job: Resource<JobHandle>) -> wasmtime::Result<Option<$type>> {
            Ok(self.table.get(&job)?.spec().request.$field.clone().map($out))
        }

        fn $setter(&mut self, job: Resource<JobHandle>, value: Option<$type>) -> wasmtime::Result<()> {
            self.request_mut(&job)?.$field = value.map($back);
            Ok(())
        }
    )*)*};
}

/// The same for lists, where empty means not given.
macro_rules! lists {
    ($($type:ty, $out:expr, $back:expr => $field:ident $setter:ident;)*) => {$(
        fn $field(&mut self, job: Resource<JobHandle>) -> wasmtime::Result<Vec<$type>> {
            Ok(self.table.get(&job)?.spec().request.$field().iter().cloned().map($out).collect())
        }

        fn $setter(&mut self, job: Resource<JobHandle>, value: Vec<$type>) -> wasmtime::Result<()> {
            self.request_mut(&job)?.$field = (!value.is_empty()).then(|| value.into_iter().map($back).collect());
            Ok(())
        }
    )*};
}

impl Host for State {}

impl HostJob for State {
    getters!(JobHandle, job {
        uid -> u32 = job.spec().owner.uid;
        gid -> u32 = job.spec().owner.gid;
        user -> String = job.spec().owner.name.clone();
        script -> Vec<u8> = if let JobHandle::Open { script, .. } = job { script.to_vec() } else { Vec::new() };
        interactive -> bool = job.spec().request.interactive.is_some();
        arguments -> Vec<String> = job.spec().request.arguments.clone().unwrap_or_default();
        submit_dir -> Option<String> = job.spec().request.submit_dir.clone();
        array_size -> Option<u32> = job.spec().request.array.as_ref().map(|array| array.tasks.len());
        mail_events -> Vec<String> = job.spec().request.mail_events.iter().flatten().map(mail_event).collect();
    });

    fn option(&mut self, job: Resource<JobHandle>, name: String) -> wasmtime::Result<Option<String>> {
        Ok(self
            .table
            .get(&job)?
            .spec()
            .request
            .options
            .as_ref()
            .and_then(|options| options.get(&name).cloned()))
    }

    fn set_option(
        &mut self,
        job: Resource<JobHandle>,
        name: String,
        value: Option<String>,
    ) -> wasmtime::Result<()> {
        let request = self.request_mut(&job)?;
        let options = request.options.get_or_insert_default();
        match value {
            Some(value) => options.insert(name, value),
            None => options.remove(&name),
        };
        wasmtime::ensure!(options.len() <= MAX_OPTIONS, "it gave a job more than {MAX_OPTIONS} options");
        request.options.take_if(|options| options.is_empty());
        Ok(())
    }

    fields! {
        String, identity, identity => name set_name, account set_account, qos set_qos, comment set_comment,
            wckey set_wckey, constraint set_constraint, prefer set_prefer, required_nodes set_required_nodes,
            excluded_nodes set_excluded_nodes, work_dir set_work_dir, stdout set_stdout, stderr set_stderr,
            mail_user set_mail_user;
        u32, identity, identity => tasks set_tasks, tasks_per_node set_tasks_per_node,
            cpus_per_task set_cpus_per_task, cpus_per_gpu set_cpus_per_gpu, threads_per_core set_threads_per_core;
        i32, identity, identity => nice set_nice;
        bool, identity, identity => exclusive set_exclusive, hold set_hold, requeue set_requeue;
        u32, |limit| limit.0, TimeLimit => time_limit set_time_limit;
        wit::NodeCount, |NodeCount { min, max }| wit::NodeCount { min, max },
            |wit::NodeCount { min, max }| NodeCount { min, max } => nodes set_nodes;
        wit::Memory, memory_out, memory_back => memory set_memory;
    }

    lists! {
        String, identity, identity => partitions set_partitions;
        wit::Gres, gres_out, gres_back => gres set_gres;
        wit::License, |LicenseRequest { name, count }| wit::License { name, count },
            |wit::License { name, count }| LicenseRequest { name, count } => licenses set_licenses;
    }
}

fn memory_out(memory: Memory) -> wit::Memory {
    match memory {
        Memory::PerNode(mib) => wit::Memory::PerNode(mib),
        Memory::PerCpu(mib) => wit::Memory::PerCpu(mib),
        Memory::PerGpu(mib) => wit::Memory::PerGpu(mib),
    }
}

fn memory_back(memory: wit::Memory) -> Memory {
    match memory {
        wit::Memory::PerNode(mib) => Memory::PerNode(mib),
        wit::Memory::PerCpu(mib) => Memory::PerCpu(mib),
        wit::Memory::PerGpu(mib) => Memory::PerGpu(mib),
    }
}

fn gres_out(GresRequest { name, model, count, per }: GresRequest) -> wit::Gres {
    let per = match per {
        Per::Node => wit::Per::Node,
        Per::Task => wit::Per::Task,
        Per::Job => wit::Per::Job,
    };
    wit::Gres { name, model, count, per }
}

fn gres_back(wit::Gres { name, model, count, per }: wit::Gres) -> GresRequest {
    let per = match per {
        wit::Per::Node => Per::Node,
        wit::Per::Task => Per::Task,
        wit::Per::Job => Per::Job,
    };
    GresRequest { name, model, count, per }
}

fn mail_event(event: &MailEvent) -> String {
    match event {
        MailEvent::Begin => "begin".into(),
        MailEvent::End => "end".into(),
        MailEvent::Fail => "fail".into(),
        MailEvent::Requeue => "requeue".into(),
        MailEvent::InvalidDependency => "invalid_depend".into(),
        MailEvent::TimeLimit => "time_limit".into(),
        MailEvent::TimeLimitPercent(percent) => format!("time_limit_{percent}"),
        MailEvent::ArrayTasks => "array_tasks".into(),
    }
}
