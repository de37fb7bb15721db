//! The cluster's configuration, for admission plugins.

use crate::bindings::host::jobs::Memory;
use crate::bindings::host::site::{Host, NodeKind};
use crate::instance::State;
use muster_model::accounts::{Limit, Measure, Scope};
use muster_model::config::{Partition, Settings};
use muster_model::plan::Site;
use wasmtime::{Result, format_err};

impl State {
    fn site(&self) -> Result<&Site> {
        self.site.as_deref().ok_or_else(|| format_err!("only a review may ask about the site"))
    }

    fn of_partition<T>(
        &self,
        name: &str,
        read: impl FnOnce(&Partition, &Settings) -> Option<T>,
    ) -> Result<Option<T>> {
        let site = self.site()?;
        Ok(site
            .partitions
            .iter()
            .find(|(partition, _)| partition.name == name)
            .and_then(|(partition, _)| read(partition, &site.settings)))
    }
}

impl Host for State {
    fn partitions(&mut self) -> Result<Vec<String>> {
        Ok(self.site()?.partitions.iter().map(|(partition, _)| partition.name.clone()).collect())
    }

    fn default_partition(&mut self) -> Result<Option<String>> {
        Ok(self
            .site()?
            .partitions
            .iter()
            .find(|(partition, _)| partition.default)
            .map(|(partition, _)| partition.name.clone()))
    }

    fn default_time(&mut self, name: String) -> Result<Option<u32>> {
        self.of_partition(&name, |partition, _| Some(partition.default_time?.0))
    }

    fn max_time(&mut self, name: String) -> Result<Option<u32>> {
        self.of_partition(&name, |partition, _| partition.max_time?.seconds())
    }

    fn default_memory(&mut self, name: String) -> Result<Option<Memory>> {
        let either = |per_cpu: Option<u64>, per_node: Option<u64>| {
            per_cpu.map(Memory::PerCpu).or(per_node.map(Memory::PerNode))
        };
        self.of_partition(&name, |partition, site| {
            either(partition.default_memory_per_cpu_mib, partition.default_memory_per_node_mib)
                .or(either(site.default_memory_per_cpu_mib, site.default_memory_per_node_mib))
        })
    }

    fn default_memory_per_gpu(&mut self, name: String) -> Result<Option<u64>> {
        self.of_partition(&name, |partition, site| {
            partition.default_memory_per_gpu_mib.or(site.default_memory_per_gpu_mib)
        })
    }

    fn default_cpus_per_gpu(&mut self, name: String) -> Result<Option<u32>> {
        self.of_partition(&name, |partition, site| {
            partition.default_cpus_per_gpu.or(site.default_cpus_per_gpu)
        })
    }

    fn least_memory_per_cpu(&mut self, name: String) -> Result<Option<u64>> {
        let kinds = self.node_kinds(name)?;
        Ok(kinds.iter().filter_map(|kind| kind.memory_mib.checked_div(kind.cpus.into())).min())
    }

    fn node_kinds(&mut self, name: String) -> Result<Vec<NodeKind>> {
        let named = self.site()?.partitions.iter().filter(|(partition, _)| partition.name == name);
        let kinds = named.flat_map(|(_, kinds)| kinds);
        Ok(kinds
            .map(|(kind, &count)| NodeKind {
                count,
                cpus: kind.cpus,
                memory_mib: kind.memory_mib,
                gpus: kind.gpus,
            })
            .collect())
    }

    fn accounts(&mut self, user: String) -> Result<Vec<String>> {
        Ok(self.site()?.accounts.accounts_of(&user).into_iter().map(String::from).collect())
    }

    fn default_account(&mut self, user: String) -> Result<Option<String>> {
        Ok(self.site()?.accounts.users.get(&user).map(|person| person.default_account.clone()))
    }

    fn allowed_qos(&mut self, user: String, account: Option<String>) -> Result<Vec<String>> {
        let accounts = &self.site()?.accounts;
        let account =
            account.map_or(accounts.default_account(&user).into(), |name| name.to_ascii_lowercase());
        Ok(accounts.allowed_qos(&accounts.chain(Some(&user), &account, None)).into_iter().collect())
    }

    fn qos_max_time(&mut self, qos: String) -> Result<Option<u32>> {
        let qos = self.site()?.accounts.qos.get(&qos.to_ascii_lowercase());
        let most = qos.and_then(|qos| qos.limits.get(&Limit { scope: Scope::Job, measure: Measure::Wall }));
        Ok(most.and_then(|&seconds| seconds.try_into().ok()))
    }

    fn max_nodes(&mut self, name: String) -> Result<Option<u32>> {
        self.of_partition(&name, |partition, _| partition.max_nodes)
    }
}
