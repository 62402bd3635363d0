"""Translates AWS's error codes into skytui's errors, each with the scope that it rules out."""

import re

from core.provision.aws.credentials import Profile
from core.provision.base.errors import Busy
from skytui.model.errors import BadCredentials, BadRequest, NoCapacity, NoQuota, ProviderError, Scope, Transient

FORBIDDEN = ("UnauthorizedOperation", "AccessDenied", "AccessDeniedException")
_NOT_ACCEPTED = (
    *("AuthFailure", "ExpiredToken", "ExpiredTokenException", "RequestExpired", "InvalidClientTokenId"),
    *("SignatureDoesNotMatch", "InvalidSignatureException", "UnrecognizedClientException", "InvalidGrantException"),
)
_TABLE = (
    (NoCapacity, Scope.OFFER, "InsufficientInstanceCapacity InsufficientCapacity InsufficientHostCapacity"),
    (NoCapacity, Scope.OFFER, "Unsupported SpotMaxPriceTooLow UnfulfillableCapacity"),
    (NoCapacity, Scope.ZONE, "InsufficientFreeAddressesInSubnet InsufficientVolumeCapacity"),
    (NoQuota, Scope.FAMILY, "VcpuLimitExceeded InstanceLimitExceeded MaxSpotInstanceCountExceeded"),
    (NoQuota, Scope.FAMILY, "AddressLimitExceeded PlacementGroupLimitExceeded"),  # Only EFA needs these.
    (NoQuota, Scope.REGION, "VolumeLimitExceeded MaxIOPSLimitExceeded SecurityGroupLimitExceeded"),
    (NoQuota, Scope.REGION, "NetworkInterfaceLimitExceeded PendingVerification"),
    (BadRequest, Scope.REGION, "OptInRequired InvalidAMIID.NotFound InvalidAMIID.Unavailable ParameterNotFound"),
    (BadRequest, Scope.PROVIDER, "Blocked InvalidAMIID.Malformed RulesPerSecurityGroupLimitExceeded TagLimitExceeded"),
    (Transient, Scope.OFFER, "InternalError InternalFailure InternalServerError ServiceUnavailable Unavailable"),
    (Busy, Scope.REGION, "RequestLimitExceeded Throttling ThrottlingException TooManyRequestsException"),
)
_MEANINGS = {code: (kind, scope) for kind, scope, codes in _TABLE for code in codes.split()}
_BAD_REQUESTS = ("Invalid", "Missing", "Incorrect", "Idempotent", "UnsupportedOperation", "TagPolicyViolation")


def from_code(code: str, said: str, *, action: str, region: str, profile: Profile) -> ProviderError:
    """Return the error for AWS's `code`. `action` is the call, as IAM names it."""
    said = re.sub(r"\s*Encoded authorization failure message.*", "", said, flags=re.DOTALL).strip().rstrip(".")
    words = f"{said} ({code})." if said else f"{code}."
    if code in _NOT_ACCEPTED:
        message = f"AWS does not accept your credentials: {words}"
        return BadCredentials(message, fix=profile.renewal(), scope=Scope.PROVIDER)
    if code in FORBIDDEN:
        fix = f"Ask for the permission {action}; docs/providers/aws.md has the whole policy."
        return BadCredentials(f"AWS forbids this in {region}: {words}", fix=fix, scope=Scope.REGION)
    if "instance profile" in said.lower():  # It has a generic code, but every offer would fail.
        return BadRequest(words, fix="Check aws.remote_identity.", scope=Scope.PROVIDER)
    if "not eligible for free tier" in said.lower():
        fix = "The account is on AWS's free plan: upgrade it in the Billing console, or name a free `instance_type`."
        return NoQuota(words, fix=fix, scope=Scope.PROVIDER)
    if code == "AuthFailure.ServiceLinkedRoleCreationNotPermitted":
        fix = "Have an administrator run `aws iam create-service-linked-role --aws-service-name spot.amazonaws.com`."
        return BadRequest(words, fix=fix, scope=Scope.FAMILY)
    kind, scope = _MEANINGS.get(code) or (BadRequest if code.startswith(_BAD_REQUESTS) else ProviderError, Scope.OFFER)
    quotas = f"https://{region}.console.aws.amazon.com/servicequotas/home/services/ec2/quotas"
    return kind(words, fix=f"Ask for more at {quotas}." if kind is NoQuota else "", scope=scope)


def is_region_closed(error: ProviderError) -> bool:
    """Return whether the region is not enabled, or an organisation's policy denies it."""
    return isinstance(error, BadCredentials) and error.scope is Scope.REGION


def is_forbidden(error: ProviderError) -> bool:
    return code_of(error) in FORBIDDEN


def code_of(error: ProviderError) -> str:
    """Return AWS's error code, or an empty string if AWS itself did not answer."""
    response = getattr(error.__cause__, "response", None) or {}
    return str(response.get("Error", {}).get("Code") or "")
