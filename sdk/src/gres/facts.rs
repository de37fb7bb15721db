//! What a node knows of itself. `wit/gres.wit` describes each field.

use crate::bindings::host::hardware as wit;

pub use wit::{Declared, Instance, Slot};

/// A plain struct with a field for each of a resource's methods.
macro_rules! copied {
    ($name:ident { $($field:ident: $type:ty,)* }) => {
        #[derive(Clone, Debug, Default)]
        pub struct $name {
            $(pub $field: $type,)*
        }

        impl From<&wit::$name> for $name {
            fn from(handle: &wit::$name) -> Self {
                Self { $($field: handle.$field(),)* }
            }
        }
    };
}

copied!(Gpu {
    index: u32,
    vendor: String,
    uuid: String,
    model: String,
    memory_mib: u64,
    capability: String,
    driver: String,
    driver_index: u32,
    file: String,
    slot: Slot,
    links: Vec<String>,
    instances: Option<Vec<Instance>>,
    uncorrectable_errors: u64,
    lost: Option<String>,
});

copied!(Port {
    index: u32,
    adapter: String,
    number: u32,
    link_layer: String,
    state: String,
    has_been_active: bool,
    megabits: u32,
    generation: String,
    slot: Slot,
});

#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub emulated: bool,
    pub declared: Vec<Declared>,
    pub features: Vec<String>,
    pub cpu_model: String,
    pub gpus: Vec<Gpu>,
    pub ports: Vec<Port>,
}

impl Facts {
    /// The declarations of one resource.
    pub fn declared<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Declared> + Clone {
        self.declared.iter().filter(move |declared| declared.name == name)
    }

    /// Each declared device of one resource, with its index: the one that it was given, or else the lowest unused.
    pub fn numbered<'a>(&'a self, name: &'a str) -> Vec<(u32, &'a Declared)> {
        /// More than any node has. It stops a mistyped count from filling the memory.
        const MOST: u64 = 1024;
        let given: Vec<u32> = self.declared(name).flat_map(|declared| declared.indices.clone()).collect();
        let mut unused = (0..).filter(|index| !given.contains(index));
        let mut all = Vec::new();
        for declared in self.declared(name) {
            let indices = declared.indices.iter().copied().chain(&mut unused);
            all.extend(indices.take(declared.count.min(MOST) as usize).map(|index| (index, declared)));
        }
        all
    }
}

impl From<&wit::Facts> for Facts {
    fn from(facts: &wit::Facts) -> Self {
        Self {
            emulated: facts.emulated(),
            declared: facts.declared(),
            features: facts.features(),
            cpu_model: facts.cpu_model(),
            gpus: facts.gpus().iter().map(Gpu::from).collect(),
            ports: facts.ports().iter().map(Port::from).collect(),
        }
    }
}
