//! The host's interfaces, with the same names and signatures as their bindings.

use super::{Partition, WORLD};
use crate::bindings::host as wit;

fn denied<T>(what: &str) -> Result<T, String> {
    Err(format!("{what} is not granted in a unit test; use `muster plugin test`"))
}

/// A struct with public fields, and a getter for each.
macro_rules! readable {
    ($name:ident { $($field:ident: $type:ty,)* } $($extra:tt)*) => {
        #[derive(Debug, Default)]
        pub struct $name {
            $(pub $field: $type,)*
            $($extra)*
        }

        impl $name {
            $(pub fn $field(&self) -> $type { self.$field.clone() })*
        }
    };
}

pub mod jobs {
    pub use super::wit::jobs::{Gres, License, Memory, NodeCount, Per};
    use std::cell::RefCell;
    use std::collections::BTreeMap;

    readable!(JobFacts {
        uid: u32, gid: u32, user: String, script: Vec<u8>, interactive: bool, arguments: Vec<String>,
        submit_dir: Option<String>, array_size: Option<u32>, mail_events: Vec<String>,
    });

    /// Each field has its type, what its setter takes, and the conversion from that.
    macro_rules! job {
        ($($type:ty, $given:ty, $own:expr => $($field:ident $setter:ident),*;)*) => {
            #[derive(Debug, Default)]
            pub struct Job {
                /// What no plugin can change.
                pub facts: JobFacts,
                options: RefCell<BTreeMap<String, String>>,
                $($($field: RefCell<$type>,)*)*
            }

            impl Job {$($(
                pub fn $field(&self) -> $type { self.$field.borrow().clone() }
                pub fn $setter(&self, value: $given) { self.$field.replace($own(value)); }
            )*)*}
        };
    }

    job! {
        Option<String>, Option<&str>, |text: Option<&str>| text.map(String::from) =>
            name set_name, account set_account, qos set_qos, comment set_comment, wckey set_wckey,
            constraint set_constraint, prefer set_prefer, required_nodes set_required_nodes,
            excluded_nodes set_excluded_nodes, work_dir set_work_dir, stdout set_stdout, stderr set_stderr,
            mail_user set_mail_user;
        Option<u32>, Option<u32>, Option::from => time_limit set_time_limit, tasks set_tasks,
            tasks_per_node set_tasks_per_node, cpus_per_task set_cpus_per_task, cpus_per_gpu set_cpus_per_gpu,
            threads_per_core set_threads_per_core;
        Option<i32>, Option<i32>, Option::from => nice set_nice;
        Option<bool>, Option<bool>, Option::from => exclusive set_exclusive, hold set_hold, requeue set_requeue;
        Option<NodeCount>, Option<NodeCount>, Option::from => nodes set_nodes;
        Option<Memory>, Option<Memory>, Option::from => memory set_memory;
        Vec<String>, &[String], Vec::from => partitions set_partitions;
        Vec<Gres>, &[Gres], Vec::from => gres set_gres;
        Vec<License>, &[License], Vec::from => licenses set_licenses;
    }

    impl Job {
        pub fn option(&self, name: &str) -> Option<String> {
            self.options.borrow().get(name).cloned()
        }

        pub fn set_option(&self, name: &str, value: Option<&str>) {
            let mut options = self.options.borrow_mut();
            options.remove(name);
            options.extend(value.map(|value| (name.into(), value.into())));
        }
    }

    impl std::ops::Deref for Job {
        type Target = JobFacts;

        fn deref(&self) -> &JobFacts {
            &self.facts
        }
    }
}

pub mod runs {
    pub use super::wit::runs::Usage;
    use std::cell::RefCell;
    use std::collections::BTreeMap;

    readable!(Run {
        id: u32, attempt: u32, array_task: Option<(u32, u32)>, cluster: String, node: Option<String>,
        node_list: String, nodes: Vec<String>, node_count: u32, partition: Option<String>,
        environment: Vec<(String, String)>, submitted: u64, started: Option<u64>, elapsed: u64,
        exit_code: Option<u8>, signal: Option<u8>, usage: Option<Usage>, cpus: u32, memory_mib: u64,
        whole_node: bool, last_of_user: bool,
    }
        pub devices: BTreeMap<String, Vec<u32>>,
        pub printed: RefCell<Vec<String>>,
        pub admin_comment: RefCell<Option<String>>,
    );

    impl Run {
        pub fn devices(&self, name: &str) -> Vec<u32> {
            self.devices.get(name).cloned().unwrap_or_default()
        }

        pub fn print(&self, line: &str) {
            self.printed.borrow_mut().push(line.into());
        }

        pub fn set_admin_comment(&self, text: &str) {
            self.admin_comment.replace(Some(text.into()));
        }

        pub fn signal_leftovers(&self, _signal: u8) -> Result<u32, String> {
            Ok(0)
        }
    }
}

pub mod launches {
    use std::cell::RefCell;
    use std::collections::BTreeMap;

    readable!(Launch { step: Option<u32>, node_folder: String, }
        pub options: BTreeMap<String, String>,
        pub variables: RefCell<BTreeMap<String, Option<String>>>,
        pub mounts: RefCell<Vec<(String, String)>>,
        pub prefix: RefCell<Vec<String>>,
    );

    impl Launch {
        pub fn option(&self, name: &str) -> Option<String> {
            self.options.get(name).cloned()
        }

        pub fn set_variable(&self, name: &str, value: Option<&str>) {
            self.variables.borrow_mut().insert(name.into(), value.map(String::from));
        }

        pub fn mount(&self, source: &str, target: &str) -> Result<(), String> {
            self.mounts.borrow_mut().push((source.into(), target.into()));
            Ok(())
        }

        pub fn wrap(&self, words: &[String]) -> Result<(), String> {
            self.prefix.borrow_mut().extend_from_slice(words);
            Ok(())
        }
    }
}

pub mod site {
    pub use super::wit::site::NodeKind;
    use super::{Partition, WORLD, jobs::Memory};

    fn all() -> Vec<Partition> {
        WORLD.with_borrow(|world| world.partitions.clone())
    }

    fn named(name: &str) -> Partition {
        all().into_iter().find(|partition| partition.name == name).unwrap_or_default()
    }

    macro_rules! of_partition {
        ($($field:ident: $type:ty),*) => {$(
            pub fn $field(partition: &str) -> Option<$type> { named(partition).$field }
        )*};
    }

    of_partition!(max_nodes: u32, default_time: u32, max_time: u32, default_memory: Memory,
        default_memory_per_gpu: u64, default_cpus_per_gpu: u32);

    pub fn partitions() -> Vec<String> {
        all().into_iter().map(|partition| partition.name).collect()
    }

    pub fn default_partition() -> Option<String> {
        Some(all().into_iter().find(|partition| partition.is_default)?.name)
    }

    pub fn node_kinds(partition: &str) -> Vec<NodeKind> {
        named(partition).nodes
    }

    pub fn least_memory_per_cpu(partition: &str) -> Option<u64> {
        node_kinds(partition).iter().filter_map(|kind| kind.memory_mib.checked_div(kind.cpus.into())).min()
    }

    pub fn accounts(user: &str) -> Vec<String> {
        WORLD.with_borrow(|world| {
            world.associations.iter().filter(|each| each.0 == user).map(|each| each.1.clone()).collect()
        })
    }

    pub fn default_account(user: &str) -> Option<String> {
        accounts(user).into_iter().next()
    }

    pub fn allowed_qos(user: &str, account: Option<&str>) -> Vec<String> {
        WORLD.with_borrow(|world| {
            let found = world
                .associations
                .iter()
                .find(|each| each.0 == user && account.is_none_or(|name| each.1 == name));
            found.map(|each| each.2.clone()).unwrap_or_default()
        })
    }

    pub fn qos_max_time(qos: &str) -> Option<u32> {
        WORLD.with_borrow(|world| world.qos_max_times.get(qos).copied())
    }
}

pub mod log {
    pub use super::wit::log::Level;

    pub fn write(_: Level, message: &str) {
        super::WORLD.with_borrow_mut(|world| world.logged.push(message.into()));
    }
}

pub mod store {
    use super::WORLD;

    pub fn get(key: &str) -> Option<Vec<u8>> {
        WORLD.with_borrow(|world| world.values.get(key).cloned())
    }

    pub fn keys(prefix: &str) -> Vec<String> {
        WORLD
            .with_borrow(|world| world.values.keys().filter(|key| key.starts_with(prefix)).cloned().collect())
    }

    pub fn set(key: &str, value: Option<&[u8]>) -> Result<(), String> {
        WORLD.with_borrow_mut(|world| {
            world.values.remove(key);
            world.values.extend(value.map(|value| (key.into(), value.into())));
        });
        Ok(())
    }

    pub fn swap(key: &str, expected: Option<&[u8]>, value: Option<&[u8]>) -> Result<bool, String> {
        if get(key).as_deref() == expected { set(key, value).map(|()| true) } else { Ok(false) }
    }
}

pub mod programs {
    pub use super::wit::programs::Outcome;

    pub fn run(
        path: &str,
        arguments: &[String],
        _: &[(String, String)],
        _: &[u8],
    ) -> Result<Outcome, String> {
        super::WORLD.with_borrow_mut(|world| {
            let Some((status, output)) = world.programs.get(path).cloned() else {
                return super::denied(path);
            };
            world.ran.push(format!("{path} {}", arguments.join(" ")));
            Ok(Outcome { status, output: output.into() })
        })
    }
}

/// Functions whose first argument names what they are denied.
macro_rules! denied {
    ($($name:ident($($type:ty),*) -> $answer:ty;)*) => {$(
        pub fn $name(what: &str, $(_: $type),*) -> Result<$answer, String> { super::denied(what) }
    )*};
}

pub mod files {
    pub use super::wit::files::{Capacity, Owner};

    denied! {
        read() -> Vec<u8>;
        names() -> Vec<String>;
        space() -> Capacity;
        write(&[u8], bool) -> ();
        make_folder(u32, Option<Owner>) -> ();
        remove() -> ();
    }
}

pub mod http {
    pub use super::wit::http::Response;

    denied! { send(&str, &[(String, String)], &[u8]) -> Response; }
}

pub mod secrets {
    denied! { get() -> String; }
}

pub mod clock {
    pub fn now() -> Result<u64, String> {
        super::denied("the clock")
    }
}
