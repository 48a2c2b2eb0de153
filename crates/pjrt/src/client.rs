//! A plugin's client, as a platform.

use std::path::Path;
use std::sync::Arc;

use xlarun_core::{
    Code, Dump, Executable, HostArray, Interface, Platform, PluginOption, Result, Status, Storage, Transfer,
};
use xlarun_hlo::{Computation, TensorType};

use crate::api::{Api, text};
use crate::buffer::{ChunkedTransfer, DeviceBuffer, Uploaded};
use crate::executable::Loaded;
use crate::sys::*;

/// A PJRT plugin. Everything runs on its first addressable device.
pub struct Plugin(Arc<Client>);

pub(crate) struct Client {
    pub api: Api,
    pub raw: *mut PJRT_Client,
    pub device: *mut PJRT_Device,
    /// `None` if the plugin does not describe itself.
    identity: Option<String>,
}

// SAFETY: PJRT's clients and devices may be used from any thread.
unsafe impl Send for Client {}
// SAFETY: and from many at once.
unsafe impl Sync for Client {}

impl Drop for Client {
    fn drop(&mut self) {
        // SAFETY: every buffer and executable holds a reference to this, so none is left.
        _ = unsafe { call!(self.api, PJRT_Client_Destroy { client: self.raw }) };
    }
}

impl Client {
    /// The platform's version, which on an accelerator names the driver, and the kind of the device.
    fn describe(&self) -> Result<String> {
        // SAFETY: the client and its device are live, and own the strings.
        unsafe {
            let version = call!(self.api, PJRT_Client_PlatformVersion { client: self.raw })?;
            let device_description =
                call!(self.api, PJRT_Device_GetDescription { device: self.device })?.device_description;
            let kind = call!(self.api, PJRT_DeviceDescription_Kind { device_description })?;
            let version = text(version.platform_version, version.platform_version_size);
            Ok(format!("{version} {}", text(kind.device_kind, kind.device_kind_size)))
        }
    }
}

impl Plugin {
    /// Opens a library, checks its version and its functions, and creates a client.
    ///
    /// # Safety
    /// This runs the library's code. If it has a `GetPjrtApi`, that must be PJRT's.
    pub unsafe fn load(path: &Path, options: &[(String, PluginOption)]) -> Result<Self> {
        let file = path.metadata().and_then(|file| Ok((path, file.len(), file.modified()?)));
        let origin =
            file.ok().map(|file| format!("{file:?} {options:?} {:?}", std::env::var_os("XLA_FLAGS")));
        let options: Vec<_> = options.iter().map(|(name, value)| named_value(name, value)).collect();
        // SAFETY: the caller vouches for the library, and the options outlive the call that reads them.
        unsafe {
            let api = Api::open(path)?;
            call!(api, PJRT_Plugin_Initialize {})?;
            let raw = call!(
                api,
                PJRT_Client_Create { create_options: options.as_ptr(), num_options: options.len() }
            )?
            .client;
            let mut client = Client { api, raw, device: std::ptr::null_mut(), identity: None };
            let devices = call!(api, PJRT_Client_AddressableDevices { client: raw })?;
            if devices.num_addressable_devices == 0 {
                return Err(Status::new(
                    Code::FAILED_PRECONDITION,
                    format!("{} has no device", path.display()),
                ));
            }
            client.device = devices.addressable_devices.read();
            client.identity = origin.zip(client.describe().ok()).map(|(origin, own)| origin + &own);
            Ok(Self(Arc::new(client)))
        }
    }
}

/// The result borrows from both arguments.
fn named_value(name: &str, value: &PluginOption) -> PJRT_NamedValue {
    let mut named =
        PJRT_NamedValue { struct_size: size_of::<PJRT_NamedValue>(), value_size: 1, ..Default::default() };
    (named.name, named.name_size) = (name.as_ptr().cast(), name.len());
    let held = &mut named.__bindgen_anon_1;
    match value {
        PluginOption::Text(text) => {
            (named.type_, held.string_value, named.value_size) =
                (PJRT_NamedValue_kString, text.as_ptr().cast(), text.len())
        }
        PluginOption::Integers(list) => {
            (named.type_, held.int64_array_value, named.value_size) =
                (PJRT_NamedValue_kInt64List, list.as_ptr(), list.len())
        }
        &PluginOption::Integer(number) => (named.type_, held.int64_value) = (PJRT_NamedValue_kInt64, number),
        &PluginOption::Float(number) => (named.type_, held.float_value) = (PJRT_NamedValue_kFloat, number),
        &PluginOption::Flag(flag) => (named.type_, held.bool_value) = (PJRT_NamedValue_kBool, flag),
    }
    named
}

impl Platform for Plugin {
    fn runs_host_calls(&self) -> bool {
        false
    }

    fn compile(
        &self,
        computation: &Computation,
        interface: &Interface,
        options: &[u8],
        _: Dump,
    ) -> Result<Box<dyn Executable>> {
        Ok(Box::new(Loaded::compile(&self.0, computation, interface, options)?))
    }

    fn identity(&self) -> Option<String> {
        self.0.identity.clone()
    }

    unsafe fn load(&self, bytes: &[u8]) -> Result<Box<dyn Executable>> {
        // SAFETY: the trait asks the same of its caller.
        Ok(Box::new(unsafe { Loaded::load(&self.0, bytes) }?))
    }

    fn upload(&self, array: HostArray, allow_zero_copy: bool) -> Result<Box<dyn Storage>> {
        // SAFETY: `Uploaded` keeps the array for as long as the buffer may read it.
        let buffer = unsafe { DeviceBuffer::from_host(&self.0, array.ty(), array.data(), allow_zero_copy) }?;
        Ok(Box::new(Uploaded::new(buffer, array.ty().clone(), allow_zero_copy.then_some(array))?))
    }

    fn begin_transfer(&self, ty: &TensorType) -> Result<Box<dyn Transfer>> {
        Ok(Box::new(ChunkedTransfer::new(&self.0, ty)?))
    }
}
