//! Device memory, and transfers to and from it.

use std::sync::Arc;

use xlarun_core::{HostArray, Result, Storage, Transfer};
use xlarun_hlo::{DType, TensorType};

use crate::api::Event;
use crate::client::Client;
use crate::sys::*;

pub(crate) struct DeviceBuffer {
    /// Fires once the plugin no longer reads the host memory that the buffer came from.
    _host_released: Option<Event>,
    client: Arc<Client>,
    pub raw: *mut PJRT_Buffer,
}

// SAFETY: PJRT's buffers may be used from any thread.
unsafe impl Send for DeviceBuffer {}
// SAFETY: and from many at once.
unsafe impl Sync for DeviceBuffer {}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        // SAFETY: the buffer is ours.
        _ = unsafe { call!(self.client.api, PJRT_Buffer_Destroy { buffer: self.raw }) };
    }
}

fn element_type(dtype: DType) -> PJRT_Buffer_Type {
    match dtype {
        DType::Pred => PJRT_Buffer_Type_PRED,
        DType::S8 => PJRT_Buffer_Type_S8,
        DType::S16 => PJRT_Buffer_Type_S16,
        DType::S32 => PJRT_Buffer_Type_S32,
        DType::S64 => PJRT_Buffer_Type_S64,
        DType::U8 => PJRT_Buffer_Type_U8,
        DType::U16 => PJRT_Buffer_Type_U16,
        DType::U32 => PJRT_Buffer_Type_U32,
        DType::U64 => PJRT_Buffer_Type_U64,
        DType::F16 => PJRT_Buffer_Type_F16,
        DType::BF16 => PJRT_Buffer_Type_BF16,
        DType::F32 => PJRT_Buffer_Type_F32,
        DType::F64 => PJRT_Buffer_Type_F64,
        DType::C64 => PJRT_Buffer_Type_C64,
        DType::C128 => PJRT_Buffer_Type_C128,
    }
}

/// The dimensions as PJRT reads them. No dimension is large enough for the sign to matter.
fn dims(ty: &TensorType) -> *const i64 {
    const { assert!(size_of::<usize>() == size_of::<i64>()) };
    ty.dims.as_ptr().cast()
}

impl DeviceBuffer {
    /// # Safety
    /// `raw` must be a buffer of this client that nothing else owns.
    pub unsafe fn new(client: &Arc<Client>, raw: *mut PJRT_Buffer) -> Self {
        Self { _host_released: None, client: client.clone(), raw }
    }

    /// # Safety
    /// `data` must hold a tensor of type `ty`. If `may_share`, it must do so until the buffer is dropped.
    pub unsafe fn from_host(
        client: &Arc<Client>,
        ty: &TensorType,
        data: *const u8,
        may_share: bool,
    ) -> Result<Self> {
        let host_buffer_semantics = match may_share && ty.bytes() > 0 {
            true => PJRT_HostBufferSemantics_kImmutableZeroCopy,
            false => PJRT_HostBufferSemantics_kImmutableOnlyDuringCall,
        };
        // SAFETY: the caller vouches for the data, and dropping the buffer waits until the plugin is done with it.
        unsafe {
            let args = call!(
                client.api,
                PJRT_Client_BufferFromHostBuffer {
                    client: client.raw,
                    device: client.device,
                    data: data.cast(),
                    type_: element_type(ty.dtype),
                    dims: dims(ty),
                    num_dims: ty.rank(),
                    host_buffer_semantics,
                }
            )?;
            let released = Event::new(client.api, args.done_with_host_buffer);
            Ok(Self { _host_released: Some(released), client: client.clone(), raw: args.buffer })
        }
    }

    /// Starts copying the contents to `target`, dense and row-major.
    ///
    /// # Safety
    /// The buffer must have type `ty`, and `target` must have room for it until the event has fired.
    pub unsafe fn copy_to(&self, ty: &TensorType, target: *mut u8) -> Result<Event> {
        let minor_to_major: Vec<i64> = (0..ty.rank() as i64).rev().collect();
        let mut layout = PJRT_Buffer_MemoryLayout {
            struct_size: size_of::<PJRT_Buffer_MemoryLayout>(),
            ..Default::default()
        };
        layout.type_ = PJRT_Buffer_MemoryLayout_Type_Tiled;
        layout.__bindgen_anon_1.tiled = PJRT_Buffer_MemoryLayout_Tiled {
            struct_size: size_of::<PJRT_Buffer_MemoryLayout_Tiled>(),
            minor_to_major: minor_to_major.as_ptr(),
            minor_to_major_size: minor_to_major.len(),
            ..Default::default()
        };
        // Below two axes there is only one layout, and not naming it saves the plugin time.
        let host_layout = if ty.rank() < 2 { std::ptr::null_mut() } else { &raw mut layout };
        // SAFETY: the caller vouches for the target, and the layout outlives the call.
        unsafe {
            let args = call!(
                self.client.api,
                PJRT_Buffer_ToHostBuffer {
                    src: self.raw,
                    host_layout,
                    dst: target.cast(),
                    dst_size: ty.bytes()
                }
            )?;
            Ok(Event::new(self.client.api, args.event))
        }
    }
}

/// A buffer as the core's storage.
pub(crate) struct Uploaded {
    buffer: DeviceBuffer,
    ty: TensorType,
    is_on_host: bool,
    /// The memory that the buffer may share, which is dropped after it.
    _source: Option<HostArray>,
}

impl Uploaded {
    pub fn new(buffer: DeviceBuffer, ty: TensorType, source: Option<HostArray>) -> Result<Self> {
        let mut uploaded = Self { buffer, ty, is_on_host: false, _source: source };
        let DeviceBuffer { client, raw, .. } = &uploaded.buffer;
        // SAFETY: the buffer is live.
        uploaded.is_on_host = unsafe { call!(client.api, PJRT_Buffer_IsOnCpu { buffer: *raw }) }?.is_on_cpu;
        Ok(uploaded)
    }

    /// The buffer, if it belongs to this client.
    pub fn on(&self, client: &Arc<Client>) -> Option<&DeviceBuffer> {
        Arc::ptr_eq(&self.buffer.client, client).then_some(&self.buffer)
    }
}

impl Storage for Uploaded {
    fn is_on_host(&self) -> bool {
        self.is_on_host
    }

    fn to_host(&self) -> Result<HostArray> {
        let array = HostArray::zeros(&self.ty)?;
        if self.ty.bytes() > 0 {
            // SAFETY: the array is new, has the buffer's type, and outlives the wait.
            unsafe { self.buffer.copy_to(&self.ty, array.data()) }?.wait()?;
        }
        Ok(array)
    }

    fn pin(&self) -> Result<usize> {
        let (api, buffer) = (self.buffer.client.api, self.buffer.raw);
        // SAFETY: the buffer is live, and the event is new.
        unsafe {
            Event::new(api, call!(api, PJRT_Buffer_ReadyEvent { buffer })?.event).wait()?;
            call!(api, PJRT_Buffer_IncreaseExternalReferenceCount { buffer })?;
            let address = call!(api, PJRT_Buffer_OpaqueDeviceMemoryDataPointer { buffer });
            address.map(|args| args.device_memory_ptr as usize).inspect_err(|_| self.unpin())
        }
    }

    fn unpin(&self) {
        // SAFETY: the buffer is live.
        _ = unsafe {
            call!(
                self.buffer.client.api,
                PJRT_Buffer_DecreaseExternalReferenceCount { buffer: self.buffer.raw }
            )
        };
    }
}

pub(crate) struct ChunkedTransfer {
    client: Arc<Client>,
    transfer_manager: *mut PJRT_AsyncHostToDeviceTransferManager,
    ty: TensorType,
}

// SAFETY: PJRT's transfer managers may be used from any thread.
unsafe impl Send for ChunkedTransfer {}

impl ChunkedTransfer {
    pub fn new(client: &Arc<Client>, ty: &TensorType) -> Result<Self> {
        let mut shape = PJRT_ShapeSpec {
            struct_size: size_of::<PJRT_ShapeSpec>(),
            dims: dims(ty),
            num_dims: ty.rank(),
            element_type: element_type(ty.dtype),
            ..Default::default()
        };
        // SAFETY: the client and its device are live, and the shape outlives the call.
        let args = unsafe {
            let memory = call!(client.api, PJRT_Device_DefaultMemory { device: client.device })?.memory;
            call!(
                client.api,
                PJRT_Client_CreateBuffersForAsyncHostToDevice {
                    client: client.raw,
                    shape_specs: &raw mut shape,
                    num_shape_specs: 1,
                    memory
                }
            )?
        };
        Ok(Self { client: client.clone(), transfer_manager: args.transfer_manager, ty: ty.clone() })
    }
}

impl Transfer for ChunkedTransfer {
    fn write(&mut self, offset: usize, chunk: &[u8], is_last_transfer: bool) -> Result<()> {
        // SAFETY: the manager is live, and the chunk outlives the wait.
        unsafe {
            let args = call!(
                self.client.api,
                PJRT_AsyncHostToDeviceTransferManager_TransferData {
                    transfer_manager: self.transfer_manager,
                    data: chunk.as_ptr().cast(),
                    offset: offset as i64,
                    transfer_size: chunk.len() as i64,
                    is_last_transfer,
                }
            )?;
            Event::new(self.client.api, args.done_with_h2d_transfer).wait()
        }
    }

    fn finish(self: Box<Self>) -> Result<Box<dyn Storage>> {
        // SAFETY: the manager is live, and hands over its one buffer.
        let buffer = unsafe {
            let args = call!(
                self.client.api,
                PJRT_AsyncHostToDeviceTransferManager_RetrieveBuffer {
                    transfer_manager: self.transfer_manager
                }
            )?;
            DeviceBuffer::new(&self.client, args.buffer_out)
        };
        Ok(Box::new(Uploaded::new(buffer, self.ty.clone(), None)?))
    }
}

impl Drop for ChunkedTransfer {
    fn drop(&mut self) {
        // SAFETY: the manager is ours, and no write is under way.
        _ = unsafe {
            call!(
                self.client.api,
                PJRT_AsyncHostToDeviceTransferManager_Destroy { transfer_manager: self.transfer_manager }
            )
        };
    }
}
