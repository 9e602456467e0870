<powershell>
Write-Host "--max-pods=12"
</powershell>
