//! What the user or the site has told the network libraries already.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::lists;
use crate::node::{Fabric, Nic};
use crate::sys::{Env, read_value};

pub const UCX_DEVICES: &str = "UCX_NET_DEVICES";
pub const NCCL_DEVICES: &str = "NCCL_IB_HCA";
pub const CXI_DEVICES: &str = "FI_CXI_DEVICE_NAME";
pub const EFA_DEVICES: &str = "FI_EFA_IFACE";
pub const UCX_TRANSPORTS: &str = "UCX_TLS";
pub const LINKED_PROVIDERS: &str = "FI_LNX_PROV_LINKS";
pub const CRAY_POLICY: &str = "MPICH_OFI_NIC_POLICY";
pub const CRAY_MAPPING: &str = "MPICH_OFI_NIC_MAPPING";
pub const CRAY_NIC_COUNT: &str = "MPICH_OFI_NUM_NICS";
pub const CRAY_GPU_SUPPORT: &str = "MPICH_GPU_SUPPORT_ENABLED";

/// A variable that limits a library to some adapters.
struct DeviceList {
    variable: &'static str,
    /// Whether the library drives an adapter. The list says nothing of the others.
    covers: fn(&Nic) -> bool,
    allows: fn(&str, &Nic) -> bool,
}

const DEVICE_LISTS: [DeviceList; 6] = [
    DeviceList { variable: UCX_DEVICES, covers: Nic::is_verbs, allows: lists::ucx_allows },
    DeviceList { variable: NCCL_DEVICES, covers: Nic::is_verbs, allows: lists::nccl_allows },
    DeviceList {
        variable: "FI_VERBS_DEVICE_NAME",
        covers: Nic::is_verbs,
        allows: lists::verbs_allows,
    },
    DeviceList { variable: EFA_DEVICES, covers: is_efa, allows: lists::names_allow },
    DeviceList { variable: CXI_DEVICES, covers: is_slingshot, allows: lists::names_allow },
    // The launcher sets this to the adapters on which the job has a service.
    DeviceList { variable: "SLINGSHOT_DEVICES", covers: is_slingshot, allows: lists::names_allow },
];

/// The other variables that decide what gpurun may set.
const CONDITIONS: [&str; 6] =
    [UCX_TRANSPORTS, LINKED_PROVIDERS, CRAY_POLICY, CRAY_MAPPING, CRAY_NIC_COUNT, CRAY_GPU_SUPPORT];

fn is_efa(nic: &Nic) -> bool {
    nic.fabric == Some(Fabric::Efa)
}

fn is_slingshot(nic: &Nic) -> bool {
    nic.fabric == Some(Fabric::Slingshot)
}

/// One rank's values of the variables that bear on its adapter.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NetworkSettings(BTreeMap<String, String>);

impl NetworkSettings {
    /// Those in the environment. With `reads_files`, also those in the configuration files of UCX
    /// and NCCL, which a variable from gpurun would override.
    pub fn of(env: &Env, reads_files: bool) -> NetworkSettings {
        let names = DEVICE_LISTS.iter().map(|list| list.variable).chain(CONDITIONS);
        let mut values = BTreeMap::new();
        for file in if reads_files { configuration_files(env) } else { Vec::new() } {
            let text = read_value(&file.path).unwrap_or_default();
            for (name, value) in text.lines().filter_map(|line| line.split_once('=')) {
                let name = name.trim();
                if name.starts_with(file.prefix) && names.clone().any(|known| known == name) {
                    values.insert(name.to_owned(), value.trim().to_owned());
                }
            }
        }
        for name in names {
            values.extend(env.raw(name).map(|value| (name.into(), value.to_string_lossy().into())));
        }
        NetworkSettings(values)
    }

    /// The value of one of the variables.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// The variables that rule an adapter out.
    pub fn against(&self, nic: &Nic) -> impl Iterator<Item = &'static str> {
        let excludes = |list: &&DeviceList| {
            (list.covers)(nic)
                && self.get(list.variable).is_some_and(|value| !(list.allows)(value, nic))
        };
        DEVICE_LISTS.iter().filter(excludes).map(|list| list.variable)
    }
}

struct LibraryFile {
    path: PathBuf,
    /// How the names of its library's variables start.
    prefix: &'static str,
}

/// A later file overrides an earlier one.
#[cold]
fn configuration_files(env: &Env) -> Vec<LibraryFile> {
    let in_home = |name| env.path("HOME").map(|home| home.join(name));
    let ucx = [
        Some("/etc/ucx/ucx.conf".into()),
        in_home("ucx.conf"),
        env.path("UCX_CONFIG_DIR").map(|folder| folder.join("ucx.conf")),
        Some("ucx.conf".into()),
    ];
    let nccl = [
        Some("/etc/nccl.conf".into()),
        env.path("NCCL_CONF_FILE").map(PathBuf::from).or_else(|| in_home(".nccl.conf")),
    ];
    let ucx = ucx.into_iter().flatten().map(|path| LibraryFile { path, prefix: "UCX_" });
    let nccl = nccl.into_iter().flatten().map(|path| LibraryFile { path, prefix: "NCCL_" });
    ucx.chain(nccl).filter(|file| file.path.is_file()).collect()
}
