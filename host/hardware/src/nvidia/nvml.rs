//! The process that asks NVML.

#![allow(unsafe_code)]

use super::{Finding, Found};
use crate::Sample;
use muster_model::{Gpu, GpuInstance, PciSlot};
use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError};
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::struct_wrappers::device::PciInfo;
use nvml_wrapper::{Device, Nvml};
use std::io::Write;

/// `NVML_NVLINK_MAX_LINKS`.
const MAX_LINKS: u32 = 18;

/// Prints what NVML says of each GPU.
pub fn probe() {
    // A probe that hangs is not to outlive the daemon that would have killed it.
    let _ = nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL);
    match Nvml::init() {
        Err(NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound | NvmlError::DriverNotLoaded) => {
            say(&Finding::NoDriver)
        }
        Err(error) => say(&Finding::Trouble(format!("NVML does not start: {error}"))),
        Ok(nvml) => match nvml.device_count() {
            // A thread for each, so that one that hangs does not hide the others.
            Ok(count) => std::thread::scope(|scope| {
                for index in 0..count {
                    let nvml = &nvml;
                    scope.spawn(move || {
                        let trouble =
                            |error| Finding::Trouble(format!("NVML cannot read its GPU {index}: {error}"));
                        say(&describe(nvml, index).map_or_else(trouble, |found| Finding::Gpu(found.into())));
                    });
                }
            }),
            Err(error) => say(&Finding::Trouble(format!("NVML cannot count the GPUs: {error}"))),
        },
    }
    say(&Finding::Done);
}

fn say(finding: &Finding) {
    if let Ok(line) = serde_json::to_string(finding) {
        let _ = writeln!(std::io::stdout().lock(), "{line}");
    }
}

/// None if this GPU or this driver has no such thing.
fn optional<T>(answer: Result<T, NvmlError>) -> Result<Option<T>, NvmlError> {
    match answer {
        Err(error @ (NvmlError::GpuLost | NvmlError::ResetRequired)) => Err(error),
        answer => Ok(answer.ok()),
    }
}

fn describe(nvml: &Nvml, index: u32) -> Result<Found, NvmlError> {
    let device = nvml.device_by_index(index)?;
    let (whole, capability) = (sample(&device)?, optional(device.cuda_compute_capability())?);
    let far_end = |link| {
        let link = device.link_wrapper_for(link);
        // A link to a switch may have no address.
        link.is_active()
            .ok()?
            .then(|| link.remote_pci_info().map_or(crate::SWITCH.into(), |end| address(&end)))
    };
    let gpu = Gpu {
        vendor: "nvidia".into(),
        model: device.name()?,
        uuid: whole.uuid.clone(),
        memory_mib: whole.memory_mib,
        capability: capability.map(|it| format!("{}.{}", it.major, it.minor)).unwrap_or_default(),
        driver: nvml.sys_driver_version()?,
        driver_index: index,
        slot: PciSlot {
            address: optional(device.pci_info())?.as_ref().map(address).unwrap_or_default(),
            ..PciSlot::default()
        },
        links: (0..MAX_LINKS).filter_map(far_end).collect(),
        uncorrectable_errors: optional(
            device.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile),
        )?
        .unwrap_or(0),
        ..Gpu::default()
    };
    let minor = optional(device.minor_number())?.unwrap_or(index);
    let mut found = Found { gpu, minor, instance_ids: Vec::new(), samples: vec![whole] };
    if optional(device.mig_mode())?.is_some_and(|mode| mode.current != 0) {
        let instances = found.gpu.instances.insert(Vec::new());
        // The count is of places, and not every place holds an instance.
        for place in 0..device.mig_device_count()? {
            let Some(instance) = optional(device.mig_device_by_index(place))? else { continue };
            let (name, sample) = (instance.name()?, Sample { milliwatts: None, ..sample(&instance)? });
            let profile = name.rsplit(' ').next().unwrap_or_default().into();
            instances.push(GpuInstance {
                uuid: sample.uuid.clone(),
                profile,
                memory_mib: sample.memory_mib,
                ..GpuInstance::default()
            });
            found.instance_ids.push(instance_ids(&instance)?);
            found.samples.push(sample);
        }
    }
    Ok(found)
}

fn sample(device: &Device) -> Result<Sample, NvmlError> {
    // GPUs that share the host's memory have no figures of their own.
    let (total, used) = optional(memory(device))?.unwrap_or_default();
    Ok(Sample {
        uuid: device.uuid()?,
        busy_percent: optional(device.utilization_rates())?.map(|rates| rates.gpu),
        used_mib: used >> 20,
        memory_mib: total >> 20,
        milliwatts: optional(device.power_usage())?,
    })
}

/// Total and used bytes. The wrapper has only the second version of the call, which old drivers lack.
fn memory(device: &Device) -> Result<(u64, u64), NvmlError> {
    match device.memory_info() {
        Err(NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound) => {
            let call = nvml_sym(device.nvml().lib().nvmlDeviceGetMemoryInfo.as_ref())?;
            let mut memory = std::mem::MaybeUninit::zeroed();
            // SAFETY: the handle lives as long as `device`, and the record is three numbers, for which zeros are valid.
            let memory = unsafe {
                nvml_try(call(device.handle(), memory.as_mut_ptr())).map(|()| memory.assume_init())
            }?;
            Ok((memory.total, memory.used))
        }
        memory => memory.map(|memory| (memory.total, memory.used)),
    }
}

/// The wrapper has no call for these.
fn instance_ids(instance: &Device) -> Result<(u32, u32), NvmlError> {
    let (library, mut ids) = (instance.nvml().lib(), (0, 0));
    // SAFETY: the handle lives as long as `instance`, and each call writes one number.
    unsafe {
        nvml_try(nvml_sym(library.nvmlDeviceGetGpuInstanceId.as_ref())?(instance.handle(), &mut ids.0))?;
        nvml_try(nvml_sym(library.nvmlDeviceGetComputeInstanceId.as_ref())?(instance.handle(), &mut ids.1))?;
    }
    Ok(ids)
}

/// As sysfs writes it. NVML's own text has eight digits for the domain, and capitals.
fn address(pci: &PciInfo) -> String {
    format!("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device)
}
